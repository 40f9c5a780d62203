// Cuts a process's anonymous memory into regions that each have one use, such as a heap or a stack. The
// kernel merges neighbouring mappings and does not know what they are for, so the use is inferred from the
// stack that mapped a region, the blocks in it, and its neighbours.
#pragma once

#include <optional>
#include <span>

#include "daemon/heap/page_ledger.h"
#include "daemon/inspect/range_set.h"
#include "daemon/process/page_map.h"
#include "profile/model/sites.h"

namespace allocprof::inspect {

enum class Use { kHeap, kCollector, kMapping, kStack, kStaticData, kUnknown };

struct Region {
  uint64_t start = 0;
  uint64_t end = 0;
  Use use = Use::kUnknown;
  uint32_t stack = 0;            // The call stack that mapped it; 0 if that was not seen.
  std::optional<RangeSet> used;  // Set for a heap whose chunks could be walked.
};

// A recorded block.
struct LiveBlock {
  uint64_t start = 0;
  uint64_t size = 0;
  uint64_t real_size = 0;
  double weight = 1;  // How many blocks this sample stands for.
  uint32_t stack = 0;
  bool is_collected = false;
};

// `blocks` must be sorted by address.
std::span<const LiveBlock> blocks_between(std::span<const LiveBlock> blocks, uint64_t start, uint64_t end);

// All that is known about one process's memory.
struct ProcessMemory {
  const std::vector<process::Area>& areas;
  const process::PageMap& memory;
  const RangeSet& resident;
  const heap::Extents& mapped;
  std::span<const LiveBlock> blocks;
};

std::vector<Region> find_regions(const ProcessMemory& input, profile::SiteFinder& sites);

}  // namespace allocprof::inspect
