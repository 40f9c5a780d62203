#include "daemon/runtimes/runtime.h"

#include <gmock/gmock.h>

#include "profile/model/wrappers.h"

namespace allocprof::runtimes {
namespace {

// Otherwise a new profile and an old one of the same program would have different sites.
TEST(RuntimeTraits, KeepEveryWrapperOfTheFirstRelease) {
  const auto now = all_traits();
  for (const auto& [name, list] : kTraitLists)
    EXPECT_THAT((*now).*list, testing::IsSupersetOf(profile::traits_of({}).*list)) << name;
}

}  // namespace
}  // namespace allocprof::runtimes
