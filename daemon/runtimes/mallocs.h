// The allocators that can stand in for malloc.
#pragma once

#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {

void recognise_mallocs(const binary::ElfFile& file, Findings& findings);

}  // namespace allocprof::runtimes
