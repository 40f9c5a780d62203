// Stops a process once, to take its registers and copy the pages that change. The stop cannot be avoided: a
// sleeping thread may hold the only pointer to a block in a register, and only ptrace shows those.
#pragma once

#include "daemon/inspect/memory/memory_source.h"

namespace allocprof::inspect {

// This takes about 10 ms to copy, which is a quarter of the pause that is allowed.
constexpr uint64_t kMostSnapshotBytes = 16 << 20;

// Does MemorySource::take_snapshot(). It raises `longest_pause_nanos`, also when it fails.
Result<Snapshot> stop_and_copy(Pid pid, const std::vector<LoadedFile>& files, std::span<const RangeSet> pages,
                               uint64_t& longest_pause_nanos);

}  // namespace allocprof::inspect
