#include "daemon/stacks/stack_table.h"

#include <gmock/gmock.h>

#include <map>
#include <numeric>
#include <random>
#include <set>

namespace allocprof::stacks::testing {
namespace {

using FrameList = std::vector<FrameId>;

FrameList frames_of(const StackTable& table, StackId id) {
  FrameList frames;
  for (; id != 0; id = table.nodes()[id].caller) {
    EXPECT_LT(table.nodes()[id].caller, id);
    frames.push_back(table.nodes()[id].location);
  }
  return frames;
}

TEST(StackTable, GivesEachDistinctStackOneId) {
  StackTable table(1 << 20);
  std::map<FrameList, StackId> model;
  std::mt19937 random(1);
  for (int round = 0; round < 20000; ++round) {
    FrameList frames(random() % 7);
    for (FrameId& frame : frames) frame = random() % 3;
    const StackId id = table.intern(frames);
    ASSERT_EQ(model.try_emplace(frames, id).first->second, id);
    ASSERT_EQ(frames_of(table, id), frames);
  }
  std::set<FrameList> root_parts = {{}};
  for (const auto& [frames, id] : model) {
    for (auto first = frames.begin(); first != frames.end(); ++first) root_parts.emplace(first, frames.end());
  }
  EXPECT_EQ(table.nodes().size(), root_parts.size());
  EXPECT_EQ(table.overflowed_stacks(), 0);
}

TEST(StackTable, KeepsInnermostFramesWhenFullAndCountsIt) {
  StackTable table(40);
  FrameList first(33);
  std::iota(first.begin(), first.end(), 1);
  const StackId known = table.intern(first);
  EXPECT_EQ(frames_of(table, table.intern(FrameList{51, 52, 53, 54, 55, 56})),
            (FrameList{51, 52, 53, 54, kTruncatedFrame}));
  EXPECT_EQ(frames_of(table, table.intern(FrameList{61, 62, 63})), FrameList{kTruncatedFrame});
  EXPECT_EQ(table.intern(first), known);
  EXPECT_EQ(table.overflowed_stacks(), 2);
  EXPECT_LE(table.nodes().size(), 40);
}

}  // namespace
}  // namespace allocprof::stacks::testing
