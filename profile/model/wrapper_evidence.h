// Recognises a wrapper that no list names, from what its machine code does (base/call_flow.h) and from who
// calls it. A function is one if it
//   - hands its caller's size on, or carves that much from a new block, and returns the block; or
//   - does one of those two things, and many functions call it; or
//   - returns a block whose size its caller's data decides, and is called *alloc* or *dup*.
// The first and third depend on one stack alone, so they hold in every profile of a build. The second can
// come to hold as a capture goes on.
#pragma once

#include <vector>

#include "profile/model/frame_ranks.h"

namespace allocprof::profile {

class WrapperEvidence {
 public:
  // What the frames nearer the leaf have shown about the call that a frame makes.
  struct Trail {
    bool is_leaf = true;
    bool gives_block = true;   // The callee returns the block.
    bool size_varies = false;  // The size depends on the arguments, if only through what they point to.
    uint8_t sizes = 0;         // The arguments that are the size.
  };

  // Both must outlive it.
  WrapperEvidence(const Profile& profile, FrameRanks& ranks) : profile_(profile), ranks_(ranks) {}

  bool is_wrapper(uint32_t node, Trail trail);
  // Returns the trail for the node's caller.
  Trail past(uint32_t node, Trail trail) const;

 private:
  const Location& location_of(uint32_t node) const {
    return profile_.symbols->locations[profile_.stacks[node].location];
  }
  const Function& function_of(const Location& location) const {
    return profile_.symbols->functions[location.lines.back().function];
  }
  bool is_result_used(uint32_t node) const;
  bool returns_block(uint32_t node) const;
  bool is_pool(uint32_t node);
  bool is_inside_allocator(uint32_t node);
  bool has_many_callers(uint32_t node);
  void count_callers();

  const Profile& profile_;
  FrameRanks& ranks_;
  std::vector<uint32_t> functions_;  // For each location, a number for the function whose code it is in.
  std::vector<std::vector<uint32_t>> callers_;  // For each such number, those of its first few callers.
};

}  // namespace allocprof::profile
