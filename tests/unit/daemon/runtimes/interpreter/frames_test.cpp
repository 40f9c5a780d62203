#include "daemon/runtimes/interpreter/frames.h"

#include <gmock/gmock.h>

namespace allocprof::runtimes::interpreter {
namespace {

using stacks::kTruncatedFrame;
using testing::ElementsAre;

constexpr uint8_t kOwnNumber = 3;

// Merges the first `count` of the interpreted frames 11 and 12 into the native frames 1, 2 and 3, of which 2
// is the interpreter's loop.
std::vector<stacks::FrameId> merged(uint8_t sender, uint8_t result, size_t count) {
  const struct {
    ap_interpreted_stack head;
    ap_interpreted_frame frames[2];
  } sent{{0, sender, result, AP_INTERPRETED_STACK_MARK}, {{.key = 11}, {.key = 12, .loop = 1}}};
  const process::AddressSpace space;
  stacks::Stacks stacks({});
  ProcessView process{1, 1, space, stacks};
  const std::array<stacks::UnwoundFrame, 3> native{{{1}, {2}, {3}}};
  std::vector<stacks::FrameId> frames{1, 2, 3};
  SampledBlock block{
      .process = process,
      .extra = std::as_bytes(std::span(&sent, 1)).first(sizeof sent.head + count * sizeof sent.frames[0]),
      .unwound = native,
      .frames = frames};
  merge(StackReader(kOwnNumber).read(block),
        {.name = [](const ap_interpreted_frame& frame) { return static_cast<stacks::FrameId>(frame.key); },
         .runs = [](size_t index, const ap_interpreted_frame&) { return index == 1; }},
        block);
  return frames;
}

TEST(InterpretedFrames, GoJustInsideTheLoopThatRunsThem) {
  EXPECT_THAT(merged(kOwnNumber, AP_WALK_COMPLETE, 2), ElementsAre(1, 11, 12, 2, 3));
}

TEST(InterpretedFrames, EveryFailureOfAWalkMarksTheStackAsCutShort) {
  for (uint8_t result = AP_WALK_TOO_DEEP; result <= AP_WALK_POSITION_INVALID; result++)
    EXPECT_THAT(merged(kOwnNumber, result, 2), ElementsAre(1, 11, 12, kTruncatedFrame)) << int{result};
}

TEST(InterpretedFrames, AWalkThatFailsAtOnceLeavesMallocsStackWhole) {
  EXPECT_THAT(merged(kOwnNumber, AP_WALK_CODE_INVALID, 0), ElementsAre(1, 2, 3));
}

TEST(InterpretedFrames, ThoseOfAnotherInterpreterAreLeftToIt) {
  EXPECT_THAT(merged(kOwnNumber + 1, AP_WALK_COMPLETE, 2), ElementsAre(1, 2, 3));
}

}  // namespace
}  // namespace allocprof::runtimes::interpreter
