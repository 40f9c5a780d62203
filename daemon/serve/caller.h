// Who is at the other end of the socket, and what they may do.
#pragma once

#include <sys/types.h>

#include "base/result.h"

namespace allocprof::serve {

inline constexpr const char* kViewersGroup = "allocprof";

struct Caller {
  uid_t uid = 0;
  bool sees_all = false;
  bool controls = false;  // Root, or the daemon's own user.

  // From what the kernel noted when the peer connected.
  static Result<Caller> of_peer(int socket);
};

}  // namespace allocprof::serve
