#include "profile/model/sites.h"

#include <gtest/gtest.h>

#include "profile/model/wrappers.h"
#include "tests/unit/profile/example_profile.h"

namespace allocprof::profile {
namespace {

std::string site_of(const std::vector<std::string>& frames) {
  test::ProfileBuilder builder;
  const uint32_t stack = builder.sample(1, frames, {}, {}).stack;
  return SiteFinder(builder.profile).site(stack).function();
}

TEST(Sites, TheUnnamedInsideOfAnAllocationWrapperIsSteppedOver) {
  EXPECT_EQ(site_of({"shop+0xa7503", "sqlite3Malloc", "sqlite3VdbeMemGrow", "main"}), "sqlite3VdbeMemGrow");
}

TEST(Sites, AnUnnamedCallbackOfALibraryFunctionIsASite) {
  EXPECT_EQ(site_of({"shop+0x1234", "std::thread::_M_run"}), "shop+0x1234");
  EXPECT_EQ(site_of({"shop+0x1234", "main"}), "shop+0x1234");
}

TEST(Sites, AbseilsContainersAreSteppedOverEvenWithoutTheirNamespace) {
  EXPECT_TRUE(is_wrapper({"Allocate<8UL>", "", "/usr/include/absl/container/internal/container_memory.h"}));
  EXPECT_FALSE(is_wrapper({"Allocate<8UL>", "", "/src/shop/container/pool.h"}));
}

}  // namespace
}  // namespace allocprof::profile
