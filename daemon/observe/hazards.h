// Finds the processes that a probe would kill. They are listed with a gap, and otherwise left alone.
#pragma once

#include <string>

#include "daemon/process/address_space.h"
#include "daemon/process/procfs.h"

namespace allocprof::observe {

// Each gives a reason, as in "it runs under valgrind", or nothing.
std::string hazard_of_file(const process::Module& module);
// This one is over once the library's constructors have run.
std::string hazard_of_loading(Pid pid, const process::Module& module);
// For kernels on which return probes break a shadow stack.
std::string hazard_of_shadow_stack(Pid pid);

}  // namespace allocprof::observe
