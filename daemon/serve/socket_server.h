// The daemon's Unix socket. Each client has a thread, so a slow or stuck one holds up nobody.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <list>
#include <memory>
#include <string>
#include <thread>

#include "base/fd.h"
#include "daemon/serve/backend.h"

namespace allocprof::serve {

class SocketServer {
 public:
  static constexpr size_t kMaxClients = 64;
  // For each connection.
  static constexpr double kRequestsPerSecond = 200;
  static constexpr double kRequestBurst = 1000;

  // Creates the folder and replaces a stale socket. Fails with EADDRINUSE if a daemon answers there.
  // Clients can connect from now on, and are answered once the server starts.
  static Result<std::unique_ptr<SocketServer>> listen(const std::string& path);
  // Waits for backend calls under way, and removes the socket.
  ~SocketServer();

  // `backend` must outlive the server. The threads inherit the caller's signal mask.
  void start(Backend& backend);

 private:
  struct Client {
    Fd socket;
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  SocketServer() = default;
  void accept_clients(Backend& backend);
  void admit(Fd socket, Backend& backend);

  std::string path_;
  ino_t inode_ = 0;
  Fd listener_;
  Fd stop_;
  std::list<Client> clients_;  // The acceptor's alone.
  std::thread acceptor_;
};

}  // namespace allocprof::serve
