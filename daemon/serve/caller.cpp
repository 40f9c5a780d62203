#include "daemon/serve/caller.h"

#include <grp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <vector>

namespace allocprof::serve {
namespace {

// Looked up for each connection, so that the group may be made or deleted while the daemon runs.
std::optional<gid_t> viewers_gid() {
  constexpr size_t kMostBytes = size_t{16} << 20;
  group entry{};
  group* found = nullptr;
  std::vector<char> room(4096);
  while (getgrnam_r(kViewersGroup, &entry, room.data(), room.size(), &found) == ERANGE &&
         room.size() < kMostBytes) {
    room.resize(4 * room.size());
  }
  return found != nullptr ? std::optional(entry.gr_gid) : std::nullopt;
}

std::vector<gid_t> further_groups_of_peer(int socket) {
  socklen_t size = 0;
  ::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) groups.clear();
  return groups;
}

}  // namespace

Result<Caller> Caller::of_peer(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
    return fail_errno("allocprofd cannot tell who you are");
  if (peer.uid == 0 || peer.uid == ::geteuid()) return Caller{peer.uid, true, true};
  const auto viewers = viewers_gid();
  return Caller{peer.uid, viewers && (peer.gid == *viewers ||
                                      std::ranges::count(further_groups_of_peer(socket), *viewers) > 0)};
}

}  // namespace allocprof::serve
