// Adds up what the resident pages of a heap hold. Free space on a page that also holds a live block is
// "pinned", since the kernel can only take back whole pages. This measures that fragmentation, and charges it
// to the stacks of the blocks that cause it.
#pragma once

#include "daemon/inspect/regions.h"

namespace allocprof::inspect {

using BytesByStack = absl::flat_hash_map<uint32_t, double>;

struct HeapUse {
  void add(const Region& region, std::span<const LiveBlock> blocks, const RangeSet& resident);

  // These three add up to the regions' resident bytes. If a heap's chunks could not be walked, only recorded
  // blocks count as used.
  double used = 0;
  double pinned = 0;      // The rest of the pages that are partly used.
  double returnable = 0;  // The pages with nothing in use.

  // The rest is estimated from the recorded blocks.
  double live = 0;
  double rounding = 0;
  double collected = 0;
  BytesByStack pinning;
  bool is_sampled = false;
};

}  // namespace allocprof::inspect
