// Another process's sockets, for what /proc does not tell of them.
#pragma once

#include <sys/types.h>

#include "base/fd.h"

namespace allocprof::process {

// A descriptor of ours for the thread's `fd`. It is empty on failure, and errno says why.
Fd copy_descriptor(pid_t thread, int fd);

// Whether `fd` is a socket on which `option`, SO_RCVTIMEO or SO_SNDTIMEO, is known to be set.
bool socket_has_timeout(pid_t thread, int fd, int option);

}  // namespace allocprof::process
