#include "daemon/observe/machine_budget.h"

#include <algorithm>

namespace allocprof::observe {
namespace {

// It takes several costly processes in a row to spend the allowance, however costly one is.
constexpr double kMostForOneStart = 25e6;
constexpr double kStartsBurst = 4 * kMostForOneStart;
// Long enough that a few processes spending their own bursts at once cost nobody a live heap.
constexpr double kBurstForACore = 2e9;

}  // namespace

MachineBudget::MachineBudget(double share_per_core, double cores, uint64_t now)
    : total_(share_per_core * cores, kBurstForACore * cores, now),
      starts_(total_.share() / 4, kStartsBurst, now) {}

void MachineBudget::charge_start(double before, double after, uint64_t now) {
  starts_.charge(std::min(after, kMostForOneStart) - std::min(before, kMostForOneStart), now);
}

bool MachineBudget::admits_new_process(uint64_t now) {
  total_.charge(0, now);
  starts_.charge(0, now);
  return !total_.is_overdrawn() && !starts_.is_overdrawn();
}

bool MachineBudget::must_pause(double share) const {
  return total_.is_overdrawn() &&
         share * static_cast<double>(std::max<size_t>(spenders_, 1)) >= total_.share();
}

}  // namespace allocprof::observe
