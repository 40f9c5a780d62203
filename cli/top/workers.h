// Finds the workers of a pre-fork server. Its master is the pid that people know, but it only waits while the
// workers allocate, so a view of it alone looks like a server with no leak.
#pragma once

#include <vector>

#include "base/proc.h"
#include "cli/source.h"

namespace allocprof::cli {

struct Workers {
  Pid master = 0;
  std::string name;
  std::vector<Pid> pids;
  bool are_all_below = false;  // The master has no descendant that runs another program.
};

// The running children of `master` that are forks of it, or run under its name.
Workers running_workers(Pid master);
// The children of `master` that the source has, and that never ran another program.
Workers profiled_workers(Source& source, Pid master);
// Says that a view leaves the workers out, and how to see them.
std::string workers_note(const Workers& workers, bool need_attach);
// Returns the one with the most resident memory, or 0 if none is running.
Pid largest_process(const std::vector<Pid>& pids);

}  // namespace allocprof::cli
