// Reshapes a profile for continuous profilers, such as Parca, and for `?seconds=`. They subtract one scrape
// from the next, so their counters must not jump when a process ends.
#pragma once

#include "profile/model/scope.h"

namespace allocprof::profile {

// Returns what `scope` shows, with allocations summed over its processes. A scraper knows a counter by its
// stack and labels, and would count it again if its labels changed, as they do when a process ends or is
// folded into its parent. Live blocks keep their holders. Select all of the result, ended images included.
Profile with_steady_counters(const Scope& scope);

// Returns `later` less `earlier` in every column, summed over processes. Both are from one daemon.
Profile change_between(const Scope& earlier, const Scope& later);

}  // namespace allocprof::profile
