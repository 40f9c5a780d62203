// A token bucket for the overhead budget: probes may cost a share of the time that passes, with a burst
// allowed in advance. It does no I/O, and all times are in nanoseconds.
#pragma once

#include <cstdint>

namespace allocprof::observe {

class Budget {
 public:
  Budget() = default;
  // A `share` of 0 is no limit.
  Budget(double share, double burst, uint64_t now)
      : share_(share), burst_(burst), credit_(burst), updated_(now) {}

  void charge(double cost, uint64_t now);
  // For a process that is known to go on as it has begun.
  void forfeit_burst() { credit_ -= burst_; }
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

}  // namespace allocprof::observe
