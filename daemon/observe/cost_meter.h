// Turns a process's counts of traps into the time that they cost it. The count is exact and prompt, and the
// time of one trap is learnt from where timer interrupts find the process: see bpf/core/cost.bpf.h.
// Pure; all times are in nanoseconds.
#pragma once

#include <array>
#include <cstdint>

#include "bpf/core/events.h"

namespace allocprof::observe {

class CostMeter {
 public:
  using Costs = std::array<double, AP_USAGE_SLOTS>;

  CostMeter() = default;
  explicit CostMeter(uint64_t now) { marks_.fill({now}); }
  // A child's traps take about as long as its parent's.
  CostMeter for_child(uint64_t now) const;

  // Returns what the traps since the last call cost, by slot, leaving out the gate's. `least_trap_nanos` is
  // the time of a trap in a calibration loop.
  Costs add(const ap_usage& usage, double least_trap_nanos, uint64_t now);
  // The process's CPU clock, read at the same moment as the usage that was last added.
  void add_cpu_time(uint64_t cpu_nanos);

  // For a process that perf events follow; call it before add(). Like the gate's, this cost is only shown.
  void add_switches(const ap_usage& usage, double least_trap_nanos);

  void add_other_cost(double cost) { total_ += cost; }
  // Its recent cost no longer tells what is to come.
  void forget_recent(uint64_t now);

  const ap_usage& usage() const { return usage_; }
  uint64_t cpu_time() const { return last_cpu_nanos_; }
  double total() const { return total_; }  // Without the fixed cost.
  // Whether this slot has lately had a good part of the cost.
  bool is_costly(uint32_t slot) const;
  // Of one core, over the last few seconds.
  double recent_trap_share(uint64_t now) const;
  double recent_fixed_share(uint64_t now) const;
  bool has_cost_lately(uint64_t now) const;

 private:
  struct Mark {
    uint64_t time = 0;
    double traps_cost = 0;
    double fixed_cost = 0;
  };
  double trap_nanos(double least) const;

  ap_usage usage_{};
  double total_ = 0;
  double fixed_total_ = 0;  // Of the gate and of context switches, which no pause would save.
  Costs recent_{};
  uint64_t added_at_ = 0;
  uint64_t trapped_at_ = 0;
  std::array<Mark, 2> marks_{};

  ap_usage at_last_clock_{};
  uint64_t last_cpu_nanos_ = 0;
  // Sums that fade together, so that the estimate follows a process whose work changes.
  double cpu_nanos_ = 0;
  double ticks_ = 0;
  double trap_ticks_ = 0;
  double traps_ = 0;
};

}  // namespace allocprof::observe
