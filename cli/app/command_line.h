// Defines allocprof's commands and their flags, parses the arguments, and runs the command that they name.
// The help, the man page and the completions all come from these definitions.
#pragma once

namespace allocprof::cli {

// Returns the exit status.
int run_command_line(int argc, char** argv, const char* version);

}  // namespace allocprof::cli
