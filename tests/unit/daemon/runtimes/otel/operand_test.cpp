#include <gtest/gtest.h>

#include "daemon/runtimes/otel/otel.h"

namespace allocprof::runtimes {
namespace {

// The offsets are those of the kernel's struct pt_regs.
TEST(UsdtOperand, ReadsRegistersConstantsAndOffsets) {
  using Kind = Operand::Kind;
  EXPECT_EQ(parse_usdt_operand("8@%rdi"), (Operand{Kind::kRegister, 8, 112, 0}));
  EXPECT_EQ(parse_usdt_operand("-4@%r15d"), (Operand{Kind::kRegister, 4, 0, 0}));
  EXPECT_EQ(parse_usdt_operand("%rax"), (Operand{Kind::kRegister, 8, 80, 0}));
  EXPECT_EQ(parse_usdt_operand("-4@$100"), (Operand{Kind::kConstant, 4, 0, 100}));
  EXPECT_EQ(parse_usdt_operand("8@-24(%rbp)"), (Operand{Kind::kMemory, 8, 32, -24}));
  EXPECT_EQ(parse_usdt_operand("2@(%rsp)"), (Operand{Kind::kMemory, 2, 152, 0}));
}

TEST(UsdtOperand, RefusesEveryOtherForm) {
  for (const char* text : {"", "8@", "3@%rax", "8@%ah", "8@%xmm0", "8@size(%rip)", "8@(%rax,%rbx,8)", "8@$",
                           "8@$99999999999", "8@()", "-2147483648@%rax"}) {
    EXPECT_FALSE(parse_usdt_operand(text)) << text;
  }
}

}  // namespace
}  // namespace allocprof::runtimes
