// The functions and variables that the gate's own files share. The daemon finds some by name, in the file.
#pragma once

#include <cstdint>

#include "gate/notices.h"
#include "gate/python_state.h"
#include "gate/state.h"

#pragma GCC visibility push(hidden)
extern "C" {

// The probed functions, each a nop and a return. `interval` may be all of Decision::report().
void allocprof_gate_allocated(uint64_t address, uint64_t size, uint64_t interval, uint64_t old_address,
                              uint64_t alignment);
void allocprof_gate_resizing();
void allocprof_gate_freed(uint64_t address);
void allocprof_gate_noticed(allocprof::gate::Notice notice, uint64_t value);

extern allocprof::gate::State allocprof_gate_state;
extern const char allocprof_gate_stubs[];
extern allocprof::gate::PythonState allocprof_gate_python;
extern const char allocprof_gate_python_stubs[];
extern const uint64_t allocprof_gate_interval;  // For a preloaded gate; the daemon writes it into the file.
extern const char* allocprof_gate_path;         // As the dynamic linker found it.
extern bool allocprof_gate_is_sandboxed;        // Any system call of the gate's might now kill the process.

int allocprof_gate_hook_execve(const char* path, char* const* arguments, char* const* environment);
int allocprof_gate_hook_execveat(int folder, const char* path, char* const* arguments,
                                 char* const* environment, int flags);
}
#pragma GCC visibility pop
