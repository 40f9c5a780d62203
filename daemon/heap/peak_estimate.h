// Takes the luck out of a sampled peak. Where blocks come and go, the estimate of the live heap wanders
// around the truth, and its highest value is too high: by three or four deviations after a few hundred
// turnovers.
#pragma once

#include "daemon/heap/gauge.h"

namespace allocprof::heap {

// Lowers those of the peak's `shares` that turn over by what chance is expected to have added to them, and
// widens their error bars by as much. Shares that were counted in full stay as they are.
void discount_chance(const Peak& peak, const Snapshot& ledger, std::vector<Peak::Share>& shares);

}  // namespace allocprof::heap
