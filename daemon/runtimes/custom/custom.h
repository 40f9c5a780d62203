// A pool or arena of the program's own, as --probe describes it.
#pragma once

#include "daemon/runtimes/custom/spec.h"

namespace allocprof::runtimes {

// Fails, naming near matches, if the file lacks one of the functions.
Result<> add_pool(const binary::ElfFile& file, const PoolSpec& spec, Findings& findings);

}  // namespace allocprof::runtimes
