// Another tracer's probe.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "base/fd.h"

namespace allocprof::test {

// A uprobe with no program on malloc's first instruction, in this process alone. Reading it gives its hits.
Fd empty_uprobe(pid_t pid);
Fd empty_uprobe(pid_t pid, const char* file, uint64_t offset);

}  // namespace allocprof::test
