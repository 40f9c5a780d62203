// Runs a program's CLI11 parser, so that both programs print help and report wrong usage in the same way.
#pragma once

#include <optional>

namespace CLI {
class App;
}

namespace allocprof::flags {

constexpr int kExitFailed = 1;
constexpr int kExitUsage = 2;

// Sets the layout of --help. Call it before adding commands, which inherit it.
void lay_out_help(CLI::App& app);

// Returns nothing if the program should go on. Otherwise it has printed the help, the version or a one-line
// usage error, and returns the status to exit with.
//
// The hidden `--generate man|bash|zsh|fish` prints that file instead. For `man` it reads a template on stdin.
std::optional<int> parse_command_line(CLI::App& app, int argc, char** argv);

}  // namespace allocprof::flags
