// Runs the daemon from start to end: it starts the recorder and the servers, says that it is ready, handles
// signals, and writes the profile that -o asked for.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"

namespace allocprof {

Result<> run_daemon(const std::vector<std::string>& command_line);

}  // namespace allocprof
