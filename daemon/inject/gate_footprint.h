// How much of a process's resident memory is a placed gate's. Its tables fill page by page, which would
// otherwise pass for the program's growth.
#pragma once

#include <sys/types.h>

#include "daemon/inject/gate_file.h"

namespace allocprof::inject {

// For the gate at `address`; 0 if it cannot be read. The process may be running.
uint64_t resident_gate_bytes(pid_t pid, const GateFile& file, uint64_t address);

}  // namespace allocprof::inject
