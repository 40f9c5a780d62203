// Profiles for systems that subtract one scrape from the next.
#pragma once

#include "profile/model/scope.h"

namespace allocprof::profile {

// What `scope` shows, with allocations summed over its processes. Such a system knows a counter by its stack
// and labels, and would count it again if its labels changed, as they do when a process ends or is folded
// into its parent. Live blocks keep their holders. Select all of the result, ended images included.
Profile with_steady_counters(const Scope& scope);

// `later` less `earlier` in every column, summed over processes. Both are from one daemon.
Profile change_between(const Scope& earlier, const Scope& later);

}  // namespace allocprof::profile
