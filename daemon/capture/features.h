// Finds out what this kernel allows by trying it, since distributions backport features and version numbers
// mislead.
#pragma once

#include "base/result.h"

namespace allocprof::capture {

Result<> check_privileges();
Result<> check_btf();
Result<> check_descriptors();
// That /proc shows the pids of our own namespace.
Result<> check_proc();
bool kernel_has_sessions();
// Linux 6.11 to 6.13.2 return from a probed function through a system call, which a seccomp filter may
// punish.
bool return_probes_pass_seccomp();
// Before Linux 6.11, a return probe kills a process that has a shadow stack.
bool return_probes_pass_shadow_stacks();
// Before 6.12, the scheduler may swap inherited perf events between relatives, and a probe can then miss one.
bool inherited_events_stay_put();

}  // namespace allocprof::capture
