// Finds the functions of a program's own pool or arena, as --probe describes them, and makes an allocator of
// them.
#pragma once

#include "daemon/runtimes/custom/spec.h"

namespace allocprof::runtimes {

// Fails, naming near matches, if the file lacks one of the functions.
Result<> add_pool(const binary::ElfFile& file, const PoolSpec& spec, Findings& findings);

}  // namespace allocprof::runtimes
