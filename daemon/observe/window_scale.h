// How many allocations each one seen in a window stands for. Pure; all times are in nanoseconds.
//
// A window stands for the gap before it, in proportion to the work done in each. Traps slow a process that
// runs flat out, and do not slow one that waits for its work, so time is no measure of work. The process's
// own CPU time is: all of it in a gap, and what the traps leave of it in a window.
//
// That difference is only as good as the cost of the traps. Where they take most of a window, or too few
// windows have passed, nothing is scaled, and the totals are what was seen: a true lower bound.
#pragma once

#include <cstdint>

namespace allocprof::observe {

class WindowScale {
 public:
  struct Spell {
    double length = 0;
    double cpu_time = 0;
  };
  struct Scale {
    double amount = 1;
    double added_variance = 0;  // For error in `amount`, relative to the square of the scaled figure.
  };

  void add_gap(const Spell& gap);
  // For a window in which the process was still busy, and its traps cost this much.
  Scale close_window(const Spell& window, double cost);
  // `open_gap` is the length of the gap that it is in now, if any.
  bool gives_lower_bounds(double open_gap) const;
  double total_gaps() const { return total_gaps_; }

 private:
  Spell windows_;  // These three fade together.
  Spell gaps_;
  double cost_ = 0;

  double last_gap_ = 0;
  double total_gaps_ = 0;
  double unscaled_gaps_ = 0;  // The time that no window stands for yet.
  uint64_t closed_windows_ = 0;
  uint64_t scaled_windows_ = 0;
  bool has_given_up_ = false;
};

}  // namespace allocprof::observe
