// allocprofd's flags, and the options that they set. A configuration file is turned into flags and read by
// the same parser, so the two cannot differ in what they accept.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/recorder.h"
#include "daemon/serve/history.h"
#include "daemon/serve/http_access.h"

namespace allocprof {

struct DaemonOptions {
  wire::AttachRequest attach;
  RecorderOptions recorder;
  serve::HttpOptions http;  // HTTP is off while the host is empty.
  serve::HistoryOptions history;
  std::string socket;
  std::string output;
  std::string config;
  std::string log_level = "info";
  bool is_private = false;  // One `allocprof` command started this daemon, and relays its log.
  bool only_diagnose = false;
  bool only_check = false;
};

// Returns nothing if the daemon should go on. Otherwise it has printed the help, the version or a usage
// error, and returns the status to exit with.
std::optional<int> check_command_line(int argc, char** argv);
Result<DaemonOptions> parse_flags(const std::vector<std::string>& flags);

struct FlagKind {
  bool is_target = false;
  bool is_capture = false;
  bool takes_value = false;
};
// The flags that a configuration file may set, by their names without the dashes.
std::map<std::string, FlagKind> flag_kinds();

}  // namespace allocprof
