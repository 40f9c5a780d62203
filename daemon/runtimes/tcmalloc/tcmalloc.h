// The tcmalloc of gperftools.
#pragma once

#include "daemon/runtimes/entry_points.h"

namespace allocprof::runtimes {

void recognise_tcmalloc(const MallocSymbols& symbols, Findings& findings);

}  // namespace allocprof::runtimes
