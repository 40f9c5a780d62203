// glibc's malloc, in libc.so.6 or linked into a program that has kept its symbols.
#pragma once

#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {

void recognise_glibc(const binary::ElfFile& file, Findings& findings);

}  // namespace allocprof::runtimes
