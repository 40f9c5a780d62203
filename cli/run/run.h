// `allocprof run`: starts a private daemon and then a command, and prints a summary when both have ended.
#pragma once

#include "cli/commands.h"

namespace allocprof::cli {

// Returns the command's exit status, so that `run` can stand in for it in a script.
Result<int> run_command(const Options& options);

}  // namespace allocprof::cli
