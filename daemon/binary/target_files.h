// The only ways to open a file whose path or contents a target controls. A plain open() by the root daemon
// could be led out of a container by a link, onto a device, or into an endless wait for a lease or a FUSE
// server. None of these can.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "base/fd.h"
#include "base/result.h"

namespace allocprof::binary {

inline constexpr std::string_view kOnFuse = "it is on a FUSE file system, which could stall the daemon";

// The user whose permissions a path is followed with, so that a target cannot borrow the daemon's.
struct Reader {
  uid_t uid = 0;
  gid_t gid = 0;

  static Reader owner_of(int fd);
};

// A `handle` is an O_PATH descriptor. Ask this before anything else about it, since even stat can wait.
bool is_on_fuse(int handle);
Result<Fd> open_plain_file(int handle);

// Returns a handle for `path` as seen from `root`. It is empty if there is no such file, or if `reader` may
// not read it.
Fd find_in_root(int root, std::string_view path, Reader reader = {});
// Does find_in_root(), and then open_plain_file().
Fd open_in_root(int root, std::string_view path, Reader reader = {});

}  // namespace allocprof::binary
