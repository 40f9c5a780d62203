// The user who typed sudo. Profiling needs root, but the profiled command should run as that user, and the
// files that are written should belong to them.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/output_file.h"

namespace allocprof::cli {

struct Invoker {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  std::string name;  // Empty, like the home, if the user has no account.
  std::string home;
};

// Returns nothing unless this process is root and SUDO_UID names someone else.
std::optional<Invoker> find_invoker();

// Creates an output file that will belong to that user.
Result<OutputFile> create_output(const std::string& path);

}  // namespace allocprof::cli
