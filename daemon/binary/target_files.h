// The only ways to open a file whose path or contents a target controls. None of them follows a link out
// of a root, opens anything but a plain file, or waits for a lease or a FUSE server.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "base/fd.h"
#include "base/result.h"

namespace allocprof::binary {

inline constexpr std::string_view kOnFuse = "it is on a FUSE file system, which could stall the daemon";

// Whose permissions a path is followed with, so that nobody borrows the daemon's.
struct Reader {
  uid_t uid = 0;
  gid_t gid = 0;

  static Reader owner_of(int fd);
};

// A `handle` is an O_PATH descriptor. Ask this before anything else about it, since even stat can wait.
bool is_on_fuse(int handle);
Result<Fd> open_plain_file(int handle);

// A handle for `path` as seen from `root`; empty if there is none, or if `reader` may not read it.
Fd find_in_root(int root, std::string_view path, Reader reader = {});
// Both steps.
Fd open_in_root(int root, std::string_view path, Reader reader = {});

}  // namespace allocprof::binary
