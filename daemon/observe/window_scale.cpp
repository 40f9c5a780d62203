#include "daemon/observe/window_scale.h"

#include <algorithm>

namespace allocprof::observe {

void WindowScale::add_gap(const Spell& gap) {
  gaps_.length += gap.length;
  gaps_.cpu_time += gap.cpu_time;
  last_gap_ = gap.length;
  total_gaps_ += gap.length;
  unscaled_gaps_ += gap.length;
}

WindowScale::Scale WindowScale::close_window(const Spell& window, double cost) {
  // CPU clocks move in ticks about as long as a window, so it takes many windows to tell.
  constexpr double kRememberedCpuTime = 500e6, kLeastCpuTime = 50e6;
  constexpr uint64_t kFewestWindows = 10;
  // The cost of traps is known to about a fifth. Past this share, that moves the estimate by over 30%.
  constexpr double kCostError = 0.2, kLargestTrapShare = 0.6;

  windows_.length += window.length;
  windows_.cpu_time += window.cpu_time;
  cost_ += cost;
  const double kept = std::min(1.0, kRememberedCpuTime / std::max(windows_.cpu_time, 1.0));
  for (double* sum : {&windows_.length, &windows_.cpu_time, &gaps_.length, &gaps_.cpu_time, &cost_})
    *sum *= kept;
  if (++closed_windows_ < kFewestWindows || windows_.cpu_time < kLeastCpuTime) return {};

  const double trap_share = cost_ / windows_.cpu_time;
  // For good, since a figure with unscaled windows in it can never again be called an estimate.
  has_given_up_ |= trap_share > kLargestTrapShare;
  if (has_given_up_ || gaps_.cpu_time <= 0) return {};
  const double pace =
      std::min(1.0, (windows_.cpu_time - cost_) / windows_.length / (gaps_.cpu_time / gaps_.length));
  // Each also makes up for one of the gaps that earlier windows could not stand for.
  const double covered = std::min(unscaled_gaps_, 2 * last_gap_);
  unscaled_gaps_ -= covered;
  // The error in the pace is the same in every window, so n of them have n squared times its variance.
  const double pace_error = kCostError * trap_share / (1 - trap_share);
  return {1 + covered / (window.length * pace),
          (2 * static_cast<double>(scaled_windows_++) + 1) * pace_error * pace_error};
}

bool WindowScale::gives_lower_bounds(double open_gap) const {
  // A smaller shortfall is within the error bars, which are a fifth wide even after a hundred windows.
  constexpr double kLargestShortfall = 0.1;
  return has_given_up_ || unscaled_gaps_ + open_gap > kLargestShortfall * (total_gaps_ + open_gap);
}

}  // namespace allocprof::observe
