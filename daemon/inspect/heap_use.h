// What the resident bytes of some heap regions hold.
#pragma once

#include "daemon/inspect/regions.h"

namespace allocprof::explain {

using BytesByStack = absl::flat_hash_map<uint32_t, double>;

struct HeapUse {
  void add(const Region& region, std::span<const LiveBlock> blocks, const RangeSet& resident);

  // These three make up the regions. Without a heap's own records, only recorded blocks count as used.
  double used = 0;
  double pinned = 0;      // The rest of the pages that are partly used.
  double returnable = 0;  // The other pages.

  // Estimated from the recorded blocks.
  double live = 0;
  double rounding = 0;
  double collected = 0;
  BytesByStack pinning;
  bool is_sampled = false;
};

}  // namespace allocprof::explain
