// What the recorder keeps for a process while it is profiled.
#pragma once

#include <memory>
#include <vector>

#include "daemon/capture/breakpoints.h"
#include "daemon/capture/placer.h"
#include "daemon/observe/budget.h"
#include "daemon/observe/gate_standing.h"
#include "daemon/observe/policy.h"
#include "daemon/process/address_space.h"
#include "daemon/process/procfs.h"
#include "proto/control.pb.h"

namespace allocprof {

// Perf events or links that reach a process: its own, or an ancestor's that it inherited.
struct Attachment {
  std::shared_ptr<const capture::ProbeSet> set;  // Null for the feed of mappings.
  std::shared_ptr<capture::Placement> placement;
  uint64_t since = 0;
  std::vector<Pid> threads;  // Those that it was opened on.
  bool was_held = false;     // The process could not have been forking meanwhile.
};

// A process's standing with its overhead budget.
struct Allowance {
  // kWaiting is for a new process that the machine's budget has no room for.
  enum class Phase { kContinuous, kOff, kWindow, kWaiting };

  bool is_paused() const { return phase == Phase::kOff || phase == Phase::kWaiting; }

  capture::Budget budget;
  capture::WindowScale scale;
  capture::Breakpoints breakpoints;
  Phase phase = Phase::kContinuous;
  uint64_t phase_began = 0;
  uint64_t disarmed_at = 0;
  uint64_t new_until = 0;  // 0 if it is not bound by the budget for new processes.
  bool was_forked_in_crowd = false;
  double start_cost = 0;
  uint64_t cpu_at_phase_start = 0;
  double cost_at_phase_start = 0;
  uint64_t last_gap = 0;     // How long the probes were off before this window.
  double closing_scale = 1;  // For the window whose end is on its way through the ring.
  double time_seen = 0;      // The two sums behind `coverage`.
  double time_represented = 0;

  ap_usage usage{};  // As last charged.
  double cost = 0;   // Of that usage, in nanoseconds.
  // Two moments at least a second apart, for the recent overhead.
  std::array<std::pair<uint64_t, double>, 2> cost_marks{};
};

struct Target {
  Pid pid = 0;
  uint32_t generation = 0;
  wire::Image* image = nullptr;  // Never null.
  uint32_t heap = 0;             // The image that its allocations count under: its parent's, after vfork.
  std::shared_ptr<const Policy> policy;
  std::shared_ptr<process::AddressSpace> space = std::make_shared<process::AddressSpace>();
  bool awaits_launch = false;  // It is still `allocprof run`, and is shown nowhere.

  capture::Mechanism mechanism = capture::Mechanism::kInherit;
  std::vector<std::shared_ptr<const Attachment>> attachments;
  uint64_t configured_at = 0;  // When the kernel last got new settings for it.
  Allowance allowance;
  GateStanding gate;

  bool shares_heap() const { return heap != image->id(); }
};

}  // namespace allocprof
