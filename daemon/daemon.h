// The daemon's life: start, serve until told to stop, write the profile.
#pragma once

#include <string>

#include "daemon/recorder.h"

namespace allocprof {

struct DaemonOptions {
  wire::AttachRequest attach;
  RecorderOptions recorder;
  std::string socket;
  std::string output;
  std::string log_level = "info";
  bool is_private = false;  // Serves one `allocprof` command, which does the talking.
};

Result<> run_daemon(const DaemonOptions& options);

}  // namespace allocprof
