// The daemon's life: start, serve until told to stop, write the profile.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"

namespace allocprof {

Result<> run_daemon(const std::vector<std::string>& command_line);

}  // namespace allocprof
