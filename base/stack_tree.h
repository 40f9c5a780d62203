// Call stacks stored as a tree, so that stacks share their common callers and one number names a whole stack.
// The daemon's table of stacks and every profile use this one type, so a profile shares the table without a
// copy.
#pragma once

#include <cstdint>

#include "base/append_only_vector.h"

namespace allocprof {

struct StackNode {
  uint32_t location =
      0;  // The frame's number: a stacks::FrameId, which is also an index of Symbols::locations.
  uint32_t caller = 0;
};

// Node 0 is the empty stack, and a caller comes before its callees.
using StackTree = AppendOnlyVector<StackNode>;

}  // namespace allocprof
