// The daemon's HTTP port, for `--listen`. It accepts clients and gives each a thread, so a slow or stuck one
// holds up nobody. cpp-httplib's own server is not used, because slow clients would fill its fixed pool of
// threads.
#pragma once

#include <thread>

#include "base/fd.h"
#include "daemon/serve/backend.h"
#include "daemon/serve/http_access.h"

namespace allocprof::serve {

class HttpServer {
 public:
  // Prometheus may scrape many processes at once, and each request is one client.
  static constexpr size_t kMaxClients = 128;

  // Clients can connect from now on, and are answered once the server starts.
  static Result<std::unique_ptr<HttpServer>> listen(const HttpOptions& options);
  // Cuts clients off, and waits for backend calls under way.
  ~HttpServer();

  // `backend` must outlive the server. The threads inherit the caller's signal mask.
  void start(Backend& backend);

  // Returns an address such as "http://127.0.0.1:9464/".
  std::string url() const;
  bool is_loopback() const;

 private:
  explicit HttpServer(HttpAccess access) : access_(std::move(access)) {}
  Result<> bind(const ListenAddress& wanted);
  void accept_clients(Backend& backend);

  HttpAccess access_;
  std::string host_;  // Both numeric.
  std::string port_;
  Fd listener_;
  Fd stop_;
  std::jthread acceptor_;
};

}  // namespace allocprof::serve
