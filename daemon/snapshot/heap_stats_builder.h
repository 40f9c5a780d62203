// Turns a snapshot of the ledger's peaks and lifetimes into a profile's HeapStats, which `leaks` and `--at
// peak` read. Like the profile itself, they are built on the query's thread.
#pragma once

#include "daemon/heap/gauge.h"
#include "daemon/heap/lifetimes.h"
#include "daemon/snapshot/profile_builder.h"

namespace allocprof {

struct HeapStatsSnapshot {
  std::vector<heap::Peak> peaks;
  std::vector<heap::ImageLifetimes> lifetimes;
  uint64_t time = 0;  // On the monotonic clock.
};

std::shared_ptr<const wire::HeapStats> build_heap_stats(HeapStatsSnapshot snapshot,
                                                        const RecorderSnapshot& recorded);

}  // namespace allocprof
