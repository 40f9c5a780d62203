// Parses allocprof's arguments and runs the command that they name.
#pragma once

namespace allocprof::cli {

// Returns the exit status.
int run_command_line(int argc, char** argv, const char* version);

}  // namespace allocprof::cli
