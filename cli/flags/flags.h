// The command-line flags that both programs share.
#pragma once

#include <optional>
#include <string>

#include "proto/control.pb.h"

namespace CLI {
class App;
}

namespace allocprof::flags {

constexpr int kExitFailed = 1;
constexpr int kExitUsage = 2;

// The messages are filled in as `app` parses, and must outlive that.
void add_target_flags(CLI::App& app, wire::Targets& targets);
void add_capture_flags(CLI::App& app, wire::CaptureSettings& capture);

// Prints help, the version or a one-line usage error, and then returns the status to exit with.
std::optional<int> parse_command_line(CLI::App& app, int argc, char** argv);

// `flag` unless it is empty, else $ALLOCPROF_SOCKET, else the system's socket.
std::string socket_path(const std::string& flag);

// For option callbacks: a bad value is a usage error.
uint32_t pid_argument(const std::string& flag, const std::string& text);

bool names_any_target(const wire::Targets& targets);

}  // namespace allocprof::flags
