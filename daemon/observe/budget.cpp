#include "daemon/observe/budget.h"

#include <algorithm>

namespace allocprof::capture {

void Budget::charge(double cost, uint64_t now) {
  const double earned = now > updated_ ? share_ * static_cast<double>(now - updated_) : 0;
  credit_ = std::min(burst_, credit_ + earned - cost);
  updated_ = std::max(updated_, now);
}

void WindowScale::add_probed_time(double cpu_time, double probe_cost) {
  // CPU clocks move in ticks about as long as a window, so it takes many windows to tell.
  constexpr double kRememberedCpuTime = 300e6;
  cpu_time_ += cpu_time;
  probe_cost_ += probe_cost;
  const double kept = std::min(1.0, kRememberedCpuTime / std::max(cpu_time_, 1.0));
  cpu_time_ *= kept;
  probe_cost_ *= kept;
}

double WindowScale::pace() const {
  return cpu_time_ > 0 ? std::max(1 - probe_cost_ / cpu_time_, kSlowestMeasurable) : 1;
}

}  // namespace allocprof::capture
