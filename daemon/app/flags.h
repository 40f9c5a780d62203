// allocprofd's flags. A configuration file is read through them too, so the two cannot differ.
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
  serve::HttpOptions http;  // Off while its host is empty.
  serve::HistoryOptions history;
  std::string socket;
  std::string output;
  std::string config;
  std::string log_level = "info";
  bool is_private = false;  // Serves one `allocprof` command, which does the talking.
  bool only_diagnose = false;
  bool only_check = false;
};

// Prints help, the version or a usage error, and then returns the status to exit with.
std::optional<int> check_command_line(int argc, char** argv);
Result<DaemonOptions> parse_flags(const std::vector<std::string>& flags);

struct FlagKind {
  bool is_target = false;
  bool is_capture = false;
  bool takes_value = false;
};
// By name, without the dashes; only those that a file may set.
std::map<std::string, FlagKind> flag_kinds();

}  // namespace allocprof
