// cpp-httplib parses and formats. It gets a request that is already read, since its own reading has no limit
// of size or of total time.
#include "daemon/serve/http_exchange.h"

#include <fmt/core.h>
#include <httplib.h>
#include <poll.h>

#include <optional>

#include "base/text.h"

namespace allocprof::serve {
namespace {

using HttpClock = std::chrono::steady_clock;

constexpr std::chrono::seconds kTimeToAsk{5};
constexpr std::chrono::seconds kTimeToReceive{60};

enum class Waited { kReady, kLate, kStopped };

Waited wait_for(HttpConnection connection, short events, HttpClock::time_point deadline) {
  std::array<pollfd, 2> sources{{{connection.socket, events, 0}, {connection.stop, POLLIN, 0}}};
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - HttpClock::now()).count();
    if (left <= 0) return Waited::kLate;
    if (::poll(sources.data(), sources.size(), static_cast<int>(left)) > 0)
      return sources[1].revents != 0 ? Waited::kStopped : Waited::kReady;
  }
}

// The request line and headers. No request here has a body.
std::optional<std::string> read_head(HttpConnection connection) {
  const auto deadline = HttpClock::now() + kTimeToAsk;
  std::string head;
  std::array<char, 4096> chunk{};
  while (wait_for(connection, POLLIN, deadline) == Waited::kReady) {
    const ssize_t got = ::recv(connection.socket, chunk.data(), chunk.size(), 0);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    if (got <= 0) break;
    head.append(chunk.data(), got);
    const size_t end = std::min(head.find("\r\n\r\n"), head.find("\n\n"));
    if (std::min(end, head.size()) > kMaxHttpRequestBytes) {
      refuse_http(connection.socket, "431 Request Header Fields Too Large",
                  "a request may be at most 16 KiB");
      break;
    }
    if (end != head.npos) return head;
  }
  return std::nullopt;
}

// The library would slice replies, or compress them with brotli at seconds per megabyte.
void drop_unwanted_headers(std::string& head) {
  for (const std::string_view name : {"\nrange:", "\naccept-encoding:"}) {
    for (size_t at = 0; (at = lowercase(head).find(name)) != head.npos;)
      head.erase(at, head.find('\n', at + 1) - at);
  }
}

class LimitedStream : public httplib::Stream {
 public:
  LimitedStream(HttpConnection connection, std::string_view head) : connection_(connection), unread_(head) {}

  bool is_readable() const override { return !unread_.empty(); }
  bool is_writable() const override { return true; }
  void get_remote_ip_and_port(std::string&, int&) const override {}
  void get_local_ip_and_port(std::string&, int&) const override {}
  socket_t socket() const override { return connection_.socket; }

  ssize_t read(char* bytes, size_t size) override {
    const size_t count = unread_.copy(bytes, size);
    unread_.remove_prefix(count);
    return static_cast<ssize_t>(count);
  }

  ssize_t write(const char* bytes, size_t size) override {
    if (!deadline_) deadline_ = HttpClock::now() + kTimeToReceive;
    for (std::string_view rest(bytes, size); !rest.empty();) {
      const ssize_t sent = ::send(connection_.socket, rest.data(), rest.size(), MSG_NOSIGNAL);
      if (sent >= 0) {
        rest.remove_prefix(sent);
      } else if (errno != EAGAIN || wait_for(connection_, POLLOUT, *deadline_) != Waited::kReady) {
        return -1;
      }
    }
    return static_cast<ssize_t>(size);
  }

 private:
  HttpConnection connection_;
  std::string_view unread_;
  std::optional<HttpClock::time_point> deadline_;
};

int status_for(const Error& error) {
  if (error.code == EINVAL) return 400;
  return error.code == ENOENT || error.code == ESRCH ? 404 : 503;
}

class Exchange : private httplib::Server {
 public:
  Exchange(HttpConnection connection, const HttpAccess& access, HttpRoutes& routes)
      : connection_(connection), access_(access), routes_(routes) {
    set_default_headers({{"Cache-Control", "no-store"},
                         {"X-Content-Type-Options", "nosniff"},
                         {"X-Frame-Options", "DENY"},
                         {"Cross-Origin-Resource-Policy", "same-origin"}});
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      respond(request, response);
      return HandlerResponse::Handled;
    });
  }

  void run(std::string_view head) {
    LimitedStream stream(connection_, head);
    bool closed = false;
    process_request(stream, true, closed, nullptr);
  }

 private:
  void respond(const httplib::Request& request, httplib::Response& response) {
    const auto refuse = [&](int status, const std::string& cause) {
      response.status = status;
      response.set_header("X-Go-Pprof", "1");  // Makes `go tool pprof` print the cause.
      response.set_content(cause + "\n", "text/plain; charset=utf-8");
    };
    const std::string host = request.get_header_value("Host");
    if (request.get_header_value_count("Host") != 1 || !access_.allows_host(host))
      return refuse(403, "that Host is not this daemon's; use its IP address, or give it --allow-host NAME");
    if (!access_.allows_credentials(request.get_header_value("Authorization"))) {
      response.set_header("WWW-Authenticate", R"(Bearer realm="allocprof")");
      // A browser would meet this with a dialog at every refresh of a page whose token is out of date.
      if (!request.has_header("X-Requested-With") || !request.has_header("Authorization"))
        response.set_header("WWW-Authenticate", R"(Basic realm="allocprof")");
      return refuse(401,
                    "send the token from --token-file as 'Authorization: Bearer TOKEN', or as the password");
    }
    if (request.method != "GET" && request.method != "HEAD") {
      response.set_header("Allow", "GET, HEAD");
      return refuse(405, "this server is read-only; use GET");
    }
    const auto wait = [this](std::chrono::seconds time) {
      return wait_for(connection_, POLLRDHUP, HttpClock::now() + time) == Waited::kLate;
    };
    auto answer = routes_.answer({request.path, request.params, host, wait});
    if (!answer) return refuse(status_for(answer.error()), answer.error().message);
    response.status = 200;
    response.set_header("Content-Type", answer->content_type);
    response.body = std::move(answer->body);
  }

  HttpConnection connection_;
  const HttpAccess& access_;
  HttpRoutes& routes_;
};

// Closing a socket with unread bytes resets it, and the client could lose the reply.
void discard_input(HttpConnection connection) {
  ::shutdown(connection.socket, SHUT_WR);
  const auto deadline = HttpClock::now() + std::chrono::seconds(1);
  std::array<char, 4096> chunk{};
  while (wait_for(connection, POLLIN, deadline) == Waited::kReady &&
         ::recv(connection.socket, chunk.data(), chunk.size(), 0) > 0) {
  }
}

}  // namespace

void answer_http(HttpConnection connection, const HttpAccess& access, HttpRoutes& routes) {
  if (auto head = read_head(connection)) {
    drop_unwanted_headers(*head);
    Exchange(connection, access, routes).run(*head);
  }
  discard_input(connection);
}

void refuse_http(int socket, std::string_view status, std::string_view cause) {
  const std::string reply = fmt::format(
      "HTTP/1.1 {}\r\nConnection: close\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\r\n{}\n",
      status, cause.size() + 1, cause);
  ::send(socket, reply.data(), reply.size(), MSG_NOSIGNAL);
}

}  // namespace allocprof::serve
