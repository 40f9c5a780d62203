// Finds the code that a process has copied onto huge pages and mapped in its file's place, as Node, HHVM and
// libhugetlbfs do to spare the TLB. /proc shows those pages as anonymous, but the file's other segments still
// lie around them, and so tell whose code they hold.
#pragma once

#include <vector>

#include "daemon/process/modules.h"

namespace allocprof::process {

// Returns the mappings that the moved code had before. `space` must have the process's executable mappings.
std::vector<Mapping> find_moved_code(Pid pid, const AddressSpace& space, Modules& modules);

}  // namespace allocprof::process
