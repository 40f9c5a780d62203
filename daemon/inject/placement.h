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
#include "daemon/inject/python_status.h"
#include "gate/notices.h"

namespace allocprof::inject {

struct PauseOptions {
  // An attempt that would pause the process for longer is given up. On an emulated machine it is stretched.
  std::chrono::microseconds allowance = std::chrono::milliseconds(20);
  // If set, told the length of every pause, also in attempts that fail.
  std::function<void(std::chrono::microseconds)> on_pause;
};

struct PlacementOptions {
  GateInterval interval;
  // If set, called while every thread is stopped, just before sampling begins. It returns the live blocks
  // whose frees the gate is to report as well. It runs on the caller's thread, once in each attempt that
  // gets so far. If it takes more than a few milliseconds the process goes on, and the attempt fails.
  // Within the default allowance only the first 60,000 are taken, so the weightiest should come first.
  std::function<std::vector<uint64_t>()> while_stopped;
  PauseOptions pause;
  // If set, called when an attempt has failed and another is to follow.
  std::function<void()> on_retry;
  bool is_busy = false;  // The process is past the point where its first calls are worth recording in full.
};

struct PlacedGate {
  uint64_t address = 0;
  bool reused = false;
  std::chrono::microseconds pause{};  // The longest, over all attempts.
  std::vector<uint64_t> allocators;   // A code address in each library whose allocator is covered.
  uint64_t untracked_blocks = 0;      // Those of `while_stopped` that did not fit.
  // Pointers to the allocator that were saved earlier and still go around the gate, such as "free in
  // libx.so".
  std::vector<std::string> bypasses;
  std::vector<gate::Bypass> other_bypasses;  // Those that arise later come as notices.
  PythonStatus python;
};

// Attach the probes to the file first: sampling has begun on return. Children forked later inherit the gate.
// Fails with EAGAIN if the process is still starting or will not stop, so that later may do.
Result<PlacedGate> place_gate(pid_t pid, const GateFile& file, const PlacementOptions& options);

// Puts a gate that is sampling already, placed or preloaded, into the tables of the process's Python. `file`
// may be any of this build's. The process is not stopped unless it has a Python.
Result<PythonStatus> place_python_gate(pid_t pid, const GateFile& file, const PauseOptions& pause);

// Has the gate at `address`, which was placed with `is_busy`, sample `slowdown` times less often than it
// would by itself. `is_same_image` is asked once the process's memory is pinned. The process is not stopped.
Result<> slow_gate(pid_t pid, const GateFile& file, uint64_t address, uint64_t slowdown,
                   const std::function<bool()>& is_same_image);

// Sends calls straight to the allocator again. The gate's code stays mapped, since a thread may be in it or
// hold a pointer to it, and the next place_gate uses it. Its table and its pages are given back. Succeeds if
// the process has no gate from this file.
Result<> remove_gate(pid_t pid, const GateFile& file, const PauseOptions& pause = {});

// Clauses that can follow "because".
std::string describe(gate::Refusal refusal);
std::string describe(gate::Bypass bypass);

}  // namespace allocprof::inject
