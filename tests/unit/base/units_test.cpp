#include "base/units.h"

#include <gtest/gtest.h>

namespace allocprof {
namespace {

TEST(Units, ParsesSizes) {
  const std::pair<const char*, uint64_t> sizes[] = {{"4096", 4096},    {"0", 0},
                                                    {"512k", 524288},  {"512KiB", 524288},
                                                    {"512kB", 512000}, {"1.5 MB", 1500000},
                                                    {"1.5m", 1572864}, {" 2 GIB\r\n", 2147483648},
                                                    {"7b", 7}};
  for (const auto& [text, bytes] : sizes) EXPECT_EQ(parse_size(text).value_or(1), bytes) << text;
  for (const char* text : {"", "k", "-1", "1.2.3", "1e3", "12 q", "1k2", "nan", "0x10", "99999999t"}) {
    EXPECT_FALSE(parse_size(text)) << text;
  }
}

TEST(Units, ParsesTimes) {
  const std::pair<const char*, double> times[] = {{"30", 30},      {"30s", 30},     {"5M", 300},
                                                  {"1h30m", 5400}, {"250ms", 0.25}, {"1.5 h", 5400},
                                                  {"1d 1s", 86401}};
  for (const auto& [text, seconds] : times) EXPECT_EQ(parse_seconds(text).value_or(-1), seconds) << text;
  for (const char* text : {"", "s", "-3", "1h30", "1 2", "3 weeks", "inf", "99999d"})
    EXPECT_FALSE(parse_seconds(text)) << text;
}

TEST(Units, FormatsThreeDigits) {
  EXPECT_EQ(format_size(0), "0 B");
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(1536), "1.50 KiB");
  EXPECT_EQ(format_size(10239), "10.0 KiB");
  EXPECT_EQ(format_size(1048575), "1.00 MiB");
  EXPECT_EQ(format_size(-200.0 * (1 << 30)), "-200 GiB");
  EXPECT_EQ(format_count(99999), "99999");
  EXPECT_EQ(format_count(4560000), "4.56M");
  EXPECT_EQ(format_seconds(0.012), "12ms");
  EXPECT_EQ(format_seconds(59.99), "1m00s");
  EXPECT_EQ(format_seconds(7500), "2h05m");
}

}  // namespace
}  // namespace allocprof
