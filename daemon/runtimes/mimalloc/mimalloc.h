// mimalloc, but for the mi_heap_ family: mi_heap_destroy releases blocks without naming them.
#pragma once

#include "daemon/runtimes/entry_points.h"

namespace allocprof::runtimes {

void recognise_mimalloc(const MallocSymbols& symbols, Findings& findings);

}  // namespace allocprof::runtimes
