// Where a process sits in the cgroup hierarchies, and the service and container that this implies.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "daemon/process/procfs.h"

namespace allocprof::process {

struct Cgroups {
  std::vector<std::string> paths;  // One per hierarchy, the most telling first.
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
