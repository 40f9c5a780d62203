// Marks from the roots. A root is any word that no allocator accounts for, other than the dead part of a
// stack: memory that we cannot explain must be able to hold a block. Roots that have names go first, so that
// a block with several holders is charged to the one that a programmer can find.
#pragma once

#include "daemon/inspect/scan/marker.h"
#include "daemon/inspect/walkers/listing.h"

namespace allocprof::inspect {

struct Roots {
  Roots(MemorySource& source, const Layout& layout, const Listing& listing, const RangeSet& pages,
        std::span<const ThreadState> threads);

  RangeSet globals;
  RangeSet stacks;  // With the thread-local data above them.
  RangeSet others;
};

struct RootContext {
  MemorySource& source;
  const Layout& layout;
  const Listing& listing;
  std::span<const ThreadState> threads;
  Reader& reader;
  Constants& constants;
  PythonObjects* python;  // May be null.
};

void mark_from_roots(const Roots& roots, const RootContext& context, Marker& marker);

}  // namespace allocprof::inspect
