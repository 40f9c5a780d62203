// Who is at the other end of the socket, and what they may do. Any local user can connect, so rights come
// from the credentials that the kernel reports, and never from a request.
#pragma once

#include <sys/types.h>

#include "base/result.h"

namespace allocprof::serve {

inline constexpr const char* kViewersGroup = "allocprof";

struct Caller {
  uid_t uid = 0;
  bool sees_all = false;
  bool controls = false;  // May attach and detach: root, or the daemon's own user.

  // Reads the credentials that the peer had when it connected.
  static Result<Caller> of_peer(int socket);
};

}  // namespace allocprof::serve
