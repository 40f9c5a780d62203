// Works out the daemon's settings from its command line and its configuration file. It runs again at each
// SIGHUP, so it changes nothing itself.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/app/flags.h"

namespace allocprof {

struct Settings {
  DaemonOptions options;
  std::vector<wire::AttachRequest> rules;  // The top level's targets, if any, then each override's.
  std::set<std::string> start_up_flags;    // Those from the file that only a restart can change.
  std::string as_flags;  // What applies of the file: its top, then each override, a line each.
};

Result<Settings> load_settings(const std::vector<std::string>& command_line);
// `path` is for errors, which name the line and the key.
Result<Settings> parse_settings(const std::vector<std::string>& command_line, std::string_view toml,
                                const std::string& path);

}  // namespace allocprof
