// musl's malloc, in its dynamic linker or linked into a program that has kept its symbols.
#pragma once

#include "daemon/runtimes/entry_points.h"

namespace allocprof::runtimes {

void recognise_musl(const MallocSymbols& symbols, Findings& findings);

}  // namespace allocprof::runtimes
