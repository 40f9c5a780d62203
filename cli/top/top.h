// `allocprof top` and `allocprof leaks`, which differ only in the question that they ask of their source.
#pragma once

#include "cli/commands.h"

namespace allocprof::cli {

// Takes the whole screen on a terminal, and otherwise prints one table or one JSON object.
Result<int> top_command(const Options& options);

}  // namespace allocprof::cli
