// A process's cgroups, and the systemd unit and container that their names imply. --cgroup and --unit select
// by these, and samples are labelled with them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "daemon/process/procfs.h"

namespace allocprof::process {

struct Cgroups {
  std::vector<std::string> paths;  // One for each hierarchy: v2, then systemd's, then memory, then the rest.
  std::string unit;
  std::string container;

  // `path` may start with the hierarchy's mount point. Cgroups below it count.
  bool is_within(std::string_view path) const;
  // A name without a suffix means a service.
  bool is_in_unit(std::string_view name) const;
};

Cgroups parse_cgroups(std::string_view text);
Cgroups read_cgroups(Pid pid);

}  // namespace allocprof::process
