// The flags that say whom to profile and how. allocprofd and several commands of allocprof take them, so they
// are defined once, and fill in the messages of the socket protocol directly.
#pragma once

#include <string>

#include "proto/control.pb.h"

namespace CLI {
class App;
}

namespace allocprof::flags {

// The messages are filled in as `app` parses, and must outlive that.
void add_target_flags(CLI::App& app, wire::Targets& targets);
void add_capture_flags(CLI::App& app, wire::CaptureSettings& capture);

// Returns the value of --socket unless it is empty, else $ALLOCPROF_SOCKET, else the system's socket.
std::string socket_path(const std::string& flag);

// Parses a pid inside an option's callback. A bad one throws, as CLI11 expects, and becomes a usage error.
uint32_t pid_argument(const std::string& flag, const std::string& text);

bool names_any_target(const wire::Targets& targets);

}  // namespace allocprof::flags
