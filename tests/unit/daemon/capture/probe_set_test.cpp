#include "daemon/capture/probe_set.h"

#include <gtest/gtest.h>

namespace allocprof::capture {
namespace {

TEST(ProbeGroups, ProbesAtTheSamePlaceInTwoPagesGetDifferentCookies) {
  const auto groups = group_by_cookie({{0x1050}, {0x2050}, {0x2060}});
  ASSERT_EQ(groups.size(), 2U);
  EXPECT_EQ(groups[0].size(), 2U);
  EXPECT_EQ(groups[1].at(0).file_offset, 0x2050U);
}

}  // namespace
}  // namespace allocprof::capture
