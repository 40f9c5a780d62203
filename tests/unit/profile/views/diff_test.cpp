#include "profile/views/diff.h"

#include <gtest/gtest.h>

#include "profile/formats/profile_file.h"
#include "profile/views/viewer.h"
#include "tests/unit/profile/example_profile.h"

namespace allocprof::test {
namespace {

profile::Profile difference(const profile::Profile& before, const profile::Profile& after) {
  return profile::diff(*profile::Scope::create(before, {}), *profile::Scope::create(after, {}));
}

TEST(Diff, MovedLinesNewAddressesAndOtherFoldersAreNoChange) {
  ProfileBuilder before, after;
  before.sample(0, {"parse", "libz.so+0x10", "main"}, blocks(10, 8), blocks(2, 8));
  before.sample(0, {"store", "main"}, blocks(5, 100), {5, 500, 900});
  after.sample(0, {"store.constprop.0", "main"}, blocks(7, 100), {3, 300, 1600});
  after.sample(0, {"parse", "libz.so+0x99", "main"}, blocks(10, 8), blocks(2, 8));
  for (profile::Function& function : after.symbols().functions) function.file = "/other/tree/shop.c";

  const profile::Profile change = difference(before.profile, after.profile);
  ASSERT_EQ(change.samples.size(), 1);
  const profile::Sample& sample = change.samples[0];
  const profile::Line& leaf = change.symbols->locations[change.stacks[sample.stack].location].lines[0];
  EXPECT_EQ(change.symbols->functions[leaf.function].name, "store");
  EXPECT_EQ(leaf.line, 10);
  EXPECT_EQ(sample.allocated.bytes, 200);
  EXPECT_EQ(sample.live.bytes, -200);
  EXPECT_EQ(sample.live.variance, 2500);
}

wire::View stacks_of(const profile::Profile& profile, bool share_frames) {
  wire::ViewRequest request;
  request.add_queries()->set_by(wire::BY_STACK);
  request.mutable_queries(0)->set_share_frames(share_frames);
  return profile::Viewer().view(profile, request)->views(0);
}

TEST(Diff, StacksMatchWhetherOrNotTheirViewsShareFrames) {
  ProfileBuilder before, after;
  before.sample(0, {"xmalloc", "load", "main"}, blocks(1, 100), blocks(1, 100));
  before.sample(0, {"load", "xmalloc", "main"}, blocks(1, 8), blocks(1, 8));
  after.sample(0, {"load", "xmalloc", "main"}, blocks(2, 8), blocks(2, 8));
  after.sample(0, {"xmalloc", "load", "main"}, blocks(4, 100), blocks(4, 100));
  after.sample(0, {}, blocks(1, 50), blocks(1, 50));
  const auto change = [&](bool first_shares, bool second_shares) {
    return profile::diff(stacks_of(before.profile, first_shares), stacks_of(after.profile, second_shares),
                         wire::LIVE, 2)
        .value();
  };
  const wire::View shared = change(true, true);
  EXPECT_EQ(shared.row_count(), 3);
  ASSERT_EQ(shared.rows_size(), 2);
  EXPECT_EQ(shared.rows(0).live().bytes(), 300);
  EXPECT_EQ(shared.rows(0).site().function(), "load");
  ASSERT_EQ(shared.rows(0).stack_size(), 3);
  EXPECT_TRUE(shared.rows(0).stack(0).wrapper());
  EXPECT_EQ(shared.rows(1).site().function(), "[no stack]");
  EXPECT_EQ(shared.SerializeAsString(), change(false, false).SerializeAsString());
  EXPECT_EQ(shared.SerializeAsString(), change(false, true).SerializeAsString());

  wire::View damaged = stacks_of(after.profile, true);
  damaged.mutable_frames()->RemoveLast();
  EXPECT_FALSE(profile::diff(damaged, damaged, wire::LIVE, 0));
}

struct LoadLine {
  uint32_t line = 0;
  double bytes = 0;
  double variance = 0;
  std::string file = "c.c";
};

// main calls load, which allocates on each of these lines.
wire::View view_of_load(const std::vector<LoadLine>& lines, wire::Grouping by) {
  ProfileBuilder builder;
  for (const LoadLine& one : lines) {
    const profile::Amount amount{1, one.bytes, one.variance};
    const uint32_t leaf =
        builder.sample(0, {one.file + std::to_string(one.line), "main"}, amount, amount).stack;
    profile::Line& line = builder.symbols().locations[builder.profile.stacks[leaf].location].lines[0];
    line.line = one.line;
    builder.symbols().functions[line.function] = {"load", "load", one.file};
  }
  wire::ViewRequest request;
  request.add_queries()->set_by(by);
  request.mutable_queries(0)->set_share_frames(true);
  return profile::Viewer().view(builder.profile, request)->views(0);
}

wire::View change_of_load(const std::vector<LoadLine>& before, const std::vector<LoadLine>& after,
                          wire::Grouping by) {
  return profile::diff(view_of_load(before, by), view_of_load(after, by), wire::LIVE, 0).value();
}

TEST(Diff, ARowHasTheLineThatChangedOrNone) {
  struct Case {
    const char* what;
    std::vector<LoadLine> before, after;
    uint32_t line;
  };
  const std::vector<Case> cases{
      {"the smaller grew", {{7, 9000}, {8, 100}}, {{7, 9000}, {8, 1100}}, 8},
      {"the smaller shrank", {{7, 9000}, {8, 1100}}, {{7, 9000}, {8, 100}}, 8},
      {"both grew", {{7, 9000}, {8, 100}}, {{7, 9010}, {8, 1100}}, 8},
      {"in a renamed file", {{7, 9000}, {8, 100}}, {{7, 9000, 0, "d.c"}, {8, 1100, 0, "d.c"}}, 8},
      {"one came", {{7, 9000}}, {{7, 9000}, {8, 100}}, 8},
      {"one went", {{7, 9000}, {8, 100}}, {{7, 9000}}, 8},
      {"all are new", {}, {{7, 9000}, {8, 100}}, 7},
      {"the only one moved", {{7, 100}}, {{9, 200}}, 9},
      {"both moved", {{7, 9000}, {8, 100}}, {{8, 9000}, {9, 1100}}, 0},
      {"a new one pushed the other down", {{7, 9000}}, {{7, 100}, {8, 9000}}, 0},
      {"within the error bar", {{7, 9000, 1e6}, {8, 100}}, {{7, 9500, 1e6}, {8, 200}}, 0}};
  for (const wire::Grouping by : {wire::BY_SITE, wire::BY_STACK}) {
    for (const Case& one : cases) {
      const wire::View change = change_of_load(one.before, one.after, by);
      ASSERT_EQ(change.rows_size(), 1) << one.what;
      EXPECT_EQ(change.rows(0).site().line(), one.line) << one.what;
      if (by == wire::BY_STACK) {
        EXPECT_EQ(change.rows(0).stack(0).line(), one.line) << one.what;
      }
    }
    EXPECT_EQ(change_of_load({{7, 9000}, {8, 100}}, {{8, 9000}, {9, 100}}, by).rows_size(), 0);
  }
}

TEST(Diff, OfTwoFunctionsWithOneNameARowHasTheFileThatChanged) {
  for (const wire::Grouping by : {wire::BY_SITE, wire::BY_FUNCTION}) {
    const wire::View change =
        change_of_load({{7, 9000}, {7, 100, 0, "d.c"}}, {{7, 9000}, {7, 200, 0, "d.c"}}, by);
    EXPECT_EQ(change.rows(0).site().file(), "d.c");
  }
}

TEST(Timeline, SurvivesAFileOfEverythingButNotOfAPart) {
  profile::Profile profile = shop_profile();
  profile.timeline = {{1001 * kSecond, 10, 4096}, {1002 * kSecond, 30, 8192}};
  const auto whole = profile::decode_pprof(*profile::encode_pprof(profile));
  ASSERT_EQ(whole->timeline.size(), 2);
  EXPECT_EQ(whole->timeline[1].unix_nanos, 1002 * kSecond);
  EXPECT_EQ(whole->timeline[1].live_bytes, 30);
  EXPECT_EQ(whole->timeline[1].rss_bytes, 8192);

  wire::Selection worker;
  worker.add_pids(101);
  EXPECT_TRUE(profile::decode_pprof(*profile::encode_pprof(*profile::Scope::create(profile, worker)))
                  ->timeline.empty());
}

}  // namespace
}  // namespace allocprof::test
