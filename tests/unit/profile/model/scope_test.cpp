#include "profile/model/scope.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include "tests/unit/profile/example_profile.h"

namespace allocprof::profile {
namespace {

long most_resident_kib() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

TEST(Scope, NamingAProcessManyTimesSelectsItOnceAndTakesNoMemoryForEachOfItsImages) {
  constexpr uint32_t kImages = 500, kRepeats = 300'000;
  test::ProfileBuilder builder;
  builder.image(0, 7, "again", wire::Image::ATTACH);
  for (uint32_t id = 1; id < kImages; id++) builder.image(id, 7, "again", wire::Image::EXEC);
  builder.image(1, 8, "child", wire::Image::FORK);
  wire::Selection pids, trees, images;
  pids.mutable_pids()->Resize(kRepeats, 7);
  trees.mutable_trees()->Resize(kRepeats, 7);
  images.mutable_images()->Resize(kRepeats, 7);

  const long before = most_resident_kib();
  EXPECT_EQ(Scope::create(builder.profile, pids)->images().size(), kImages);
  EXPECT_EQ(Scope::create(builder.profile, trees)->images().size(), kImages + 1);
  EXPECT_EQ(Scope::create(builder.profile, images)->images().size(), 1U);
  // An id for each image of each entry would be 600 MB.
  EXPECT_LT(most_resident_kib() - before, 60'000);

  pids.add_pids(9);
  EXPECT_EQ(Scope::create(builder.profile, pids).error().code, ESRCH);
}

}  // namespace
}  // namespace allocprof::profile
