// The name under which a program is shown. Some suites install one file under the name of one member, and the
// others as links to it: Debian's redis-server is a link to redis-check-rdb. The kernel reports the file,
// which would tell the user of a program that they never ran.
#pragma once

#include <string>

#include "daemon/process/address_space.h"

namespace allocprof::process {

// Returns the link through which the module's first process was started, if that names another member of the
// same suite, and otherwise the module's own path. Both lead to the same file.
std::string shown_path(const Module& module);

}  // namespace allocprof::process
