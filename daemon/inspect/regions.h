// Cuts a process's anonymous memory into regions, each with one use.
#pragma once

#include <optional>
#include <span>

#include "daemon/heap/page_ledger.h"
#include "daemon/inspect/range_set.h"
#include "daemon/process/page_map.h"
#include "profile/model/sites.h"

namespace allocprof::explain {

enum class Use { kHeap, kCollector, kMapping, kStack, kStaticData, kUnknown };

struct Region {
  uint64_t start = 0;
  uint64_t end = 0;
  Use use = Use::kUnknown;
  uint32_t stack = 0;            // That mapped it, if that was seen.
  std::optional<RangeSet> used;  // Of a heap whose own records could be read.
};

// A recorded block.
struct LiveBlock {
  uint64_t start = 0;
  uint64_t size = 0;
  uint64_t real_size = 0;
  double weight = 1;  // How many like it this one stands for.
  uint32_t stack = 0;
  bool is_collected = false;
};

// `blocks` is sorted.
std::span<const LiveBlock> blocks_between(std::span<const LiveBlock> blocks, uint64_t start, uint64_t end);

struct Survey {
  const std::vector<process::Area>& areas;
  const process::PageMap& memory;
  const RangeSet& resident;
  const heap::Extents& mapped;
  std::span<const LiveBlock> blocks;
};

std::vector<Region> find_regions(const Survey& survey, profile::SiteFinder& sites);

}  // namespace allocprof::explain
