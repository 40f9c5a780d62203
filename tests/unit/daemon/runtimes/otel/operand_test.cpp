#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "daemon/runtimes/otel/otel.h"

namespace allocprof::runtimes {
namespace {

using testing::FieldsAre;
using testing::Optional;

// The offsets are those of the kernel's struct pt_regs.
TEST(UsdtOperand, ReadsRegistersConstantsAndOffsets) {
  EXPECT_THAT(parse_usdt_operand("8@%rdi"), Optional(FieldsAre(AP_OPERAND_REGISTER, 8, 112, 0)));
  EXPECT_THAT(parse_usdt_operand("-4@%r15d"), Optional(FieldsAre(AP_OPERAND_REGISTER, 4, 0, 0)));
  EXPECT_THAT(parse_usdt_operand("%rax"), Optional(FieldsAre(AP_OPERAND_REGISTER, 8, 80, 0)));
  EXPECT_THAT(parse_usdt_operand("-4@$100"), Optional(FieldsAre(AP_OPERAND_CONSTANT, 4, 0, 100)));
  EXPECT_THAT(parse_usdt_operand("8@-24(%rbp)"), Optional(FieldsAre(AP_OPERAND_MEMORY, 8, 32, -24)));
  EXPECT_THAT(parse_usdt_operand("2@(%rsp)"), Optional(FieldsAre(AP_OPERAND_MEMORY, 2, 152, 0)));
}

TEST(UsdtOperand, RefusesEveryOtherForm) {
  for (const char* text : {"", "8@", "3@%rax", "8@%ah", "8@%xmm0", "8@size(%rip)", "8@(%rax,%rbx,8)", "8@$",
                           "8@$99999999999", "8@()", "-2147483648@%rax"}) {
    EXPECT_FALSE(parse_usdt_operand(text)) << text;
  }
}

}  // namespace
}  // namespace allocprof::runtimes
