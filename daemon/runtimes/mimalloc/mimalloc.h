// mimalloc, with its first-class heaps.
#pragma once

#include "daemon/runtimes/entry_points.h"

namespace allocprof::runtimes {

void recognise_mimalloc(const MallocSymbols& symbols, Findings& findings);

}  // namespace allocprof::runtimes
