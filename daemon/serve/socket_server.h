// The daemon's Unix socket, through which `allocprof` asks everything. It accepts clients, limits how many
// there are and how fast they ask, and gives each a thread with a Session, so a slow or stuck one holds up
// nobody.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "base/fd.h"
#include "daemon/serve/backend.h"
#include "daemon/serve/caller.h"
#include "daemon/serve/rate_limit.h"

namespace allocprof::serve {

class SocketServer {
 public:
  // Each client may hold a whole profile, so their number bounds the daemon's memory.
  static constexpr size_t kMaxClients = 64;
  // Root always finds room, and no one user can take all the rest.
  static constexpr size_t kMaxClientsOfUsers = 48;
  static constexpr size_t kMaxClientsOfOneUser = 8;

  // Creates the folder and replaces a stale socket. Fails with EADDRINUSE if a daemon answers there.
  // Any user can connect from now on, and is answered once the server starts. Changes the umask for a moment,
  // so call it before other threads make files.
  static Result<std::unique_ptr<SocketServer>> listen(const std::string& path);
  // Waits for backend calls under way, and removes the socket.
  ~SocketServer();

  // `backend` must outlive the server. The threads inherit the caller's signal mask.
  void start(Backend& backend);

 private:
  struct Client {
    Fd socket;
    Caller caller;
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  SocketServer() = default;
  void accept_clients(Backend& backend);
  void admit(Fd socket, Backend& backend);
  Result<> check_room_for(const Caller& caller) const;
  std::shared_ptr<RateLimit> limit_of(const Caller& caller);

  std::string path_;
  ino_t inode_ = 0;
  Fd listener_;
  Fd stop_;
  std::list<Client> clients_;  // Only the accepting thread uses this and `limits_`.
  std::map<uid_t, std::shared_ptr<RateLimit>> limits_;
  std::thread acceptor_;
};

}  // namespace allocprof::serve
