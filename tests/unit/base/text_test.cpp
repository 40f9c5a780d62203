#include "base/text.h"

#include <gtest/gtest.h>

#include <random>

namespace allocprof {
namespace {

TEST(Printable, KeepsOrdinaryText) {
  for (const char* text : {"", "main", "a\\b", "größe", "割り当て", "🦀"}) EXPECT_EQ(printable(text), text);
}

TEST(Printable, EscapesWhatWouldSteerATerminal) {
  EXPECT_EQ(printable("\x1b[2J\n\t\x7f"), R"(\x1b[2J\x0a\x09\x7f)");
  EXPECT_EQ(printable(std::string("a\0b", 3)), R"(a\x00b)");
  EXPECT_EQ(printable("\xc2\x9b"), R"(\u009b)");
  EXPECT_EQ(printable(std::string{'\xe2', '\x80', '\xae', 'x'}), R"(\u202ex)");
}

TEST(Printable, EscapesInvalidUtf8ByteByByte) {
  EXPECT_EQ(printable("cut\xe5\x89"), R"(cut\xe5\x89)");
  EXPECT_EQ(printable("\xc0\xaf"), R"(\xc0\xaf)");                  // Overlong.
  EXPECT_EQ(printable("\xed\xa0\x80"), R"(\xed\xa0\x80)");          // A surrogate.
  EXPECT_EQ(printable("\xf4\x90\x80\x80"), R"(\xf4\x90\x80\x80)");  // Past U+10FFFF.
  EXPECT_EQ(printable("\xe5x"), R"(\xe5x)");
}

TEST(Printable, IsIdempotent) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string bytes(8, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    ASSERT_EQ(printable(printable(bytes)), printable(bytes));
  }
}

}  // namespace
}  // namespace allocprof
