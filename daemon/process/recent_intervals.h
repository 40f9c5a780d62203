// The coarsest sampling interval of a process's last few seconds. Each stratum has an interval of its own, so
// the latest sample's says little.
#pragma once

#include <algorithm>
#include <cstdint>

namespace allocprof::process {

class RecentIntervals {
 public:
  void add(uint64_t interval, uint64_t time) {
    if (time >= period_end_) {
      earlier_ = time < period_end_ + kPeriodNanos ? current_ : 0;
      current_ = 0;
      period_end_ = time + kPeriodNanos;
    }
    current_ = std::max(current_, interval);
  }

  uint64_t coarsest() const { return std::max(earlier_, current_); }

 private:
  // At the gate's slowest pace, this has 80 samples.
  static constexpr uint64_t kPeriodNanos = 2'000'000'000;

  uint64_t earlier_ = 0;
  uint64_t current_ = 0;
  uint64_t period_end_ = 0;
};

}  // namespace allocprof::process
