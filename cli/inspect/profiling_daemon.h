// Finds the daemon that profiles a process, which lets `explain` and `inspect` name sites. Besides the usual
// one, it may be the private daemon of a `run` or a `top` in another terminal.
#pragma once

#include "base/proc.h"
#include "cli/source.h"

namespace allocprof::cli {

// Returns null if there is none that the user may ask.
std::unique_ptr<Source> find_profiling_daemon(const std::string& usual_socket, Pid named);

}  // namespace allocprof::cli
