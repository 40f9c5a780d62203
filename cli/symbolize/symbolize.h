// `allocprof symbolize`: names a saved profile's frames from programs and debug files, on any machine. It is
// for programs that are deployed stripped, with their symbols kept elsewhere.
#pragma once

#include "cli/commands.h"

namespace allocprof::cli {

Result<int> symbolize_command(const Options& options);

}  // namespace allocprof::cli
