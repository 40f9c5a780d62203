// The checks behind --check. They find what the daemon would refuse at its start, without loading or creating
// anything, so that a configuration can be tried before a restart.
#pragma once

#include "daemon/app/config.h"

namespace allocprof {

// Creates, binds and locks nothing, since a daemon may be running on these settings. Without root, it passes
// over what only root can see.
Result<> preflight(const Settings& settings);

}  // namespace allocprof
