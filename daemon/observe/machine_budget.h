// What probes may cost all processes together, under --all. A budget for each process would not do, since a
// thousand of them could each stay within it. It does no I/O, and all times are in nanoseconds.
#pragma once

#include <cstddef>

#include "daemon/observe/budget.h"

namespace allocprof::observe {

// Every process starts with a burst of its own, so a stream of short ones would never be paused. Their
// starts are therefore paid from a small allowance, and while that is spent, new processes wait unprobed.
class MachineBudget {
 public:
  // A process is new for this long, and waits no longer.
  static constexpr uint64_t kNewForNanos = 1'000'000'000;

  MachineBudget() = default;
  // A share of 0 is no limit.
  MachineBudget(double share_per_core, double cores, uint64_t now);

  void charge(double cost, uint64_t now) { total_.charge(cost, now); }
  // A new process has now cost `after` in all, of which `before` was charged already.
  void charge_start(double before, double after, uint64_t now);
  bool admits_new_process(uint64_t now);

  bool is_limited() const { return total_.share() > 0; }
  bool is_overdrawn() const { return total_.is_overdrawn(); }
  double repayment_time() const { return total_.repayment_time(); }

  void set_spenders(size_t processes) { spenders_ = processes; }
  // A debt is for those to repay who use more than an equal part of the budget. `share` is of one core.
  bool must_pause(double share) const;

 private:
  Budget total_;
  Budget starts_;
  size_t spenders_ = 0;
};

}  // namespace allocprof::observe
