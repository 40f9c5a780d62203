// Puts the gate into a running process, and takes it out again. No library code runs in the process, and
// it goes on correctly whenever the daemon dies. An error's message is a reason, as in "it is linked
// statically".
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/result.h"
#include "daemon/inject/gate_file.h"
#include "gate/notices.h"

namespace allocprof::inject {

struct PlacementOptions {
  GateInterval interval;
  // If set, called while every thread is stopped, just before sampling begins. It returns the live blocks
  // whose frees the gate is to report as well. It must be quick, and placing may still fail afterwards.
  std::function<std::vector<uint64_t>()> while_stopped;
};

struct Placement {
  uint64_t address = 0;
  bool reused = false;
  std::chrono::microseconds pause{};
  std::vector<uint64_t> allocators;  // A code address in each library whose allocator is covered.
  uint64_t untracked_blocks = 0;     // Those of `while_stopped` that did not fit.
  // Pointers to the allocator that were saved earlier and still go around the gate, such as "free in
  // libx.so".
  std::vector<std::string> bypasses;
};

// Attach the probes to the file first: sampling has begun on return. Children forked later inherit the gate.
// Fails with EAGAIN if the process is still starting or will not stop, so that later may do.
Result<Placement> place_gate(pid_t pid, const GateFile& file, const PlacementOptions& options);

// Sends calls straight to the allocator again. The gate stays mapped, since a thread may be in it or hold a
// pointer to it, and the next place_gate uses it. Succeeds if the process has no gate from this file.
Result<> remove_gate(pid_t pid, const GateFile& file);

std::string describe(gate::Refusal refusal);

}  // namespace allocprof::inject
