// glibc's malloc, in libc.so.6 or linked into a program that has kept its symbols.
#pragma once

#include "daemon/runtimes/entry_points.h"

namespace allocprof::runtimes {

void recognise_glibc(const MallocSymbols& symbols, Findings& findings);

}  // namespace allocprof::runtimes
