// The overhead budget: a share of time that probes may cost, with a burst allowed in advance.
// Pure; all times are in nanoseconds.
#pragma once

#include <cstdint>

namespace allocprof::capture {

class Budget {
 public:
  static constexpr double kBurstNanos = 2e9;

  Budget() = default;
  // A `share` of 0 is no limit.
  Budget(double share, double burst, uint64_t now)
      : share_(share), burst_(burst), credit_(burst), updated_(now) {}

  void charge(double cost, uint64_t now);
  double share() const { return share_; }
  bool is_overdrawn() const { return share_ > 0 && credit_ < 0; }
  // How long the probes must be off to be out of debt.
  double repayment_time() const { return is_overdrawn() ? -credit_ / share_ : 0; }

 private:
  double share_ = 0;
  double burst_ = 0;
  double credit_ = 0;
  uint64_t updated_ = 0;
};

// Probes slow a process, so it gets less done inside a window than in the same time outside. This estimates
// how much less, from the CPU time that the traps do not explain.
class WindowScale {
 public:
  void add_probed_time(double cpu_time, double probe_cost);
  // How many allocations each one seen stands for, in a window of `on` that followed a gap of `off`.
  double scale(double on, double off) const { return 1 + off / (on * pace()); }
  // False when traps take nearly all the time. What is left is then smaller than the error in their cost,
  // and scale() is only a lower bound.
  bool is_measurable() const { return pace() > kSlowestMeasurable; }

 private:
  static constexpr double kSlowestMeasurable = 0.25;
  double pace() const;

  double cpu_time_ = 0;
  double probe_cost_ = 0;
};

}  // namespace allocprof::capture
