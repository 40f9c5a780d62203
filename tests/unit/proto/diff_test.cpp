#include "proto/diff.h"

#include <gtest/gtest.h>

#include "proto/profile_file.h"
#include "tests/unit/proto/example_profile.h"

namespace allocprof::test {
namespace {

proto::Profile difference(const proto::Profile& before, const proto::Profile& after) {
  return proto::diff(*proto::Scope::create(before, {}), *proto::Scope::create(after, {}));
}

TEST(Diff, MovedLinesNewAddressesAndOtherFoldersAreNoChange) {
  ProfileBuilder before, after;
  before.sample(0, {"parse", "libz.so+0x10", "main"}, blocks(10, 8), blocks(2, 8));
  before.sample(0, {"store", "main"}, blocks(5, 100), {5, 500, 900});
  after.sample(0, {"store.constprop.0", "main"}, blocks(7, 100), {3, 300, 1600});
  after.sample(0, {"parse", "libz.so+0x99", "main"}, blocks(10, 8), blocks(2, 8));
  for (proto::Function& function : after.symbols().functions) function.file = "/other/tree/shop.c";

  const proto::Profile change = difference(before.profile, after.profile);
  ASSERT_EQ(change.samples.size(), 1);
  const proto::Sample& sample = change.samples[0];
  const proto::Line& leaf = change.symbols->locations[change.stacks[sample.stack].location].lines[0];
  EXPECT_EQ(change.symbols->functions[leaf.function].name, "store");
  EXPECT_EQ(leaf.line, 10);
  EXPECT_EQ(sample.allocated.bytes, 200);
  EXPECT_EQ(sample.live.bytes, -200);
  EXPECT_EQ(sample.live.variance, 2500);
}

TEST(Timeline, SurvivesAFileOfEverythingButNotOfAPart) {
  proto::Profile profile = shop_profile();
  profile.timeline = {{1001 * kSecond, 10, 4096}, {1002 * kSecond, 30, 8192}};
  const auto whole = proto::decode_pprof(*proto::encode_pprof(profile));
  ASSERT_EQ(whole->timeline.size(), 2);
  EXPECT_EQ(whole->timeline[1].unix_nanos, 1002 * kSecond);
  EXPECT_EQ(whole->timeline[1].live_bytes, 30);
  EXPECT_EQ(whole->timeline[1].rss_bytes, 8192);

  wire::Selection worker;
  worker.add_pids(101);
  EXPECT_TRUE(
      proto::decode_pprof(*proto::encode_pprof(*proto::Scope::create(profile, worker)))->timeline.empty());
}

}  // namespace
}  // namespace allocprof::test
