// Adds up what the resident pages of a heap hold. Free space on a page that also holds a live block is
// "pinned", since the kernel can only take back whole pages. This measures that fragmentation, and charges it
// to the stacks of the blocks that cause it.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "daemon/inspect/records.h"
#include "daemon/inspect/walkers/listing.h"

namespace allocprof::inspect {

using BytesByStack = absl::flat_hash_map<uint32_t, double>;

struct HeapUse {
  // With what ListedHeapUse adds, these three make up the heap's resident bytes.
  double used = 0;
  double pinned = 0;
  RangeSet returnable;  // The pages with nothing in use.

  // The rest is estimated from the recorded blocks.
  double live = 0;
  double rounding = 0;
  double collected = 0;
  BytesByStack pinning;
  bool is_sampled = false;
};

struct ListedHeapUse : HeapUse {
  double thread_tops = 0;  // The free ends of glibc's heaps for threads, which malloc_trim leaves alone.
  double cached = 0;
  double tables = 0;
};

ListedHeapUse measure_listed_heaps(const Listing& listing, std::span<const LiveBlock> recorded,
                                   const RangeSet& resident);
// In a heap that could not be listed, only the recorded blocks count as used.
HeapUse measure_other_heaps(const RangeSet& heaps, std::span<const LiveBlock> recorded,
                            const RangeSet& resident);

}  // namespace allocprof::inspect
