// Finds CPython's internal functions in its machine code, so that no build needs symbols or USDT markers.
// Each kind of probe that is not found costs what it would have seen, and no more.
#pragma once

#include <vector>

#include "daemon/runtimes/collector.h"
#include "daemon/runtimes/python/build.h"

namespace allocprof::runtimes::python {

// Each list is empty if not all of it was found.
struct ProbePoints {
  std::vector<CollectorPoint> pools;        // Where pymalloc takes a pool, and gives back an arena.
  std::vector<CollectorPoint> collections;  // Where one starts and ends.
  std::vector<CollectorPoint> freed_code;
  // The code of the interpreter's loop, for a version whose frames do not say which call of it runs them.
  std::vector<binary::AddressRange> loop;
};

ProbePoints find_probe_points(const binary::ElfFile& file, const Build& build);

}  // namespace allocprof::runtimes::python
