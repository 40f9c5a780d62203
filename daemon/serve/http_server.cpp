#include "daemon/serve/http_server.h"

#include <fmt/core.h>
#include <netdb.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <future>
#include <list>

#include "base/text.h"
#include "daemon/serve/http_exchange.h"

namespace allocprof::serve {

Result<std::unique_ptr<HttpServer>> HttpServer::listen(const HttpOptions& options) {
  auto access = HttpAccess::load(options);
  if (!access) return fail(access.error());
  std::unique_ptr<HttpServer> server(new HttpServer(std::move(*access)));
  if (const auto bound = server->bind(options.address); !bound) {
    return fail(fmt::format("cannot listen on {} port {}: {}; choose another --listen",
                            printable(options.address.host), options.address.port, bound.error().message));
  }
  return server;
}

Result<> HttpServer::bind(const ListenAddress& wanted) {
  // Which of its two addresses the resolver gives first for this name differs between machines.
  const std::string name = wanted.host == "localhost" ? "127.0.0.1" : wanted.host;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(name.c_str(), std::to_string(wanted.port).c_str(), &hints, &found))
    return fail(gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, freeaddrinfo);

  stop_.reset(eventfd(0, EFD_CLOEXEC));
  listener_.reset(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  if (!stop_ || !listener_ || setsockopt(listener_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::bind(listener_.get(), address->ai_addr, address->ai_addrlen) != 0 ||
      ::listen(listener_.get(), SOMAXCONN) != 0 ||
      getsockname(listener_.get(), address->ai_addr, &address->ai_addrlen) != 0) {
    return fail(std::generic_category().message(errno));
  }
  std::array<char, NI_MAXHOST> host{}, port{};
  getnameinfo(address->ai_addr, address->ai_addrlen, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  host_ = address->ai_family == AF_INET6 ? fmt::format("[{}]", host.data()) : host.data();
  port_ = port.data();
  return {};
}

HttpServer::~HttpServer() {
  if (stop_) eventfd_write(stop_.get(), 1);
}

std::string HttpServer::url() const { return fmt::format("http://{}:{}/", host_, port_); }

bool HttpServer::is_loopback() const { return host_.starts_with("127.") || host_ == "[::1]"; }

void HttpServer::start(Backend& backend) {
  acceptor_ = std::jthread([this, &backend] { accept_clients(backend); });
}

void HttpServer::accept_clients(Backend& backend) {
  HttpRoutes routes(backend);
  std::list<std::future<void>> clients;  // Each waits for its thread when destroyed.
  std::array<pollfd, 2> sources{{{stop_.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}}};
  while (poll(sources.data(), sources.size(), -1) < 0 || sources[0].revents == 0) {
    const auto client =
        std::make_shared<Fd>(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!*client) {
      if (errno != EAGAIN) poll(sources.data(), 1, 100);  // Out of descriptors: this must not spin.
      continue;
    }
    clients.remove_if([](const auto& thread) {
      return thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    const auto turn_away = [&] {
      refuse_http(client->get(), "503 Service Unavailable", "allocprofd has too many clients; try again");
    };
    if (clients.size() >= kMaxClients) {
      turn_away();
      continue;
    }
    try {
      clients.push_back(std::async(std::launch::async, [this, client, &routes] {
        const Fd owned = std::move(*client);
        answer_http({owned.get(), stop_.get()}, access_, routes);
      }));
    } catch (const std::system_error&) {
      turn_away();
    }
  }
}

}  // namespace allocprof::serve
