// Makes sure of the blocks that seem lost in a process that ran while it was read. Such a process can move a
// pointer past a scan, or free a block just after it was listed. But a block that is really lost stays
// allocated, never changes, and is never pointed to again. So the process is read again, and any block that
// fails one of those tests is spared, with all that it holds. So is the rest of its group, unless that is
// much more than could have been missed by chance.
#pragma once

#include "daemon/inspect/memory/page_changes.h"
#include "daemon/inspect/scan/marker.h"

namespace allocprof::inspect {

struct Recheck {
  MemorySource& source;
  const Listing& listing;
  const RangeSet& pages;  // Those that were scanned.
  const Snapshot& snapshot;
  PageChanges& changes;
  std::function<void(uint64_t bytes)> on_pass;  // Is told how much the next pass will read.
  Reader::OnFetch on_fetch;                     // Must note the page in `changes`.
};

// Marks what it spares as undecided. Fails, with the reason, if the rest cannot be called lost either.
Result<> recheck_unmarked(const Recheck& recheck, Marker& marker);

}  // namespace allocprof::inspect
