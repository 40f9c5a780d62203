// Cuts the anonymous memory that no walker has claimed into regions that each have one use, such as a stack.
// The kernel merges neighbouring mappings and does not know what they are for, so the use is inferred from
// the stack that mapped a region, the recorded blocks in it, and its place.
#pragma once

#include "daemon/inspect/memory/memory_source.h"
#include "daemon/inspect/records.h"
#include "profile/model/sites.h"

namespace allocprof::inspect {

enum class Use { kHeap, kCollector, kMapping, kStack, kStaticData, kUnknown };

struct Region {
  uint64_t start = 0;
  uint64_t end = 0;
  Use use = Use::kUnknown;
  uint32_t stack = 0;  // The call stack that mapped it; 0 if that was not seen.
};

struct ProcessMemory {
  const Layout& layout;
  const std::vector<LoadedFile>& files;
  const RangeSet& heaps;  // What the walkers have found.
  const heap::Extents& mapped;
  std::span<const LiveBlock> blocks;
  bool has_go = false;
};

// In the order of their addresses.
std::vector<Region> find_regions(const ProcessMemory& input, profile::SiteFinder& sites);

}  // namespace allocprof::inspect
