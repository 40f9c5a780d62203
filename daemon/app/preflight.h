// For --check: what the daemon would refuse at its start, as far as looking can tell.
#pragma once

#include "daemon/app/config.h"

namespace allocprof {

// Creates, binds and locks nothing, since a daemon may be running on these settings. Without root, it passes
// over what only root can see.
Result<> preflight(const Settings& settings);

}  // namespace allocprof
