// jemalloc, under any prefix.
#pragma once

#include "daemon/runtimes/entry_points.h"

namespace allocprof::runtimes {

void recognise_jemalloc(const MallocSymbols& symbols, Findings& findings);

}  // namespace allocprof::runtimes
