#include "daemon/serve/socket_server.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>

#include "base/text.h"
#include "daemon/serve/session.h"
#include "daemon/serve/work_clock.h"
#include "proto/channel.h"

namespace allocprof::serve {
namespace {

using namespace std::chrono_literals;

// How long a client may take to send its next request, or to read a reply.
constexpr auto kClientPatience = 60s;

// bind and mkdir take their modes from the umask, and a chmod afterwards could be led to another file.
class ScopedUmask {
 public:
  explicit ScopedUmask(mode_t mask) : former_(::umask(mask)) {}
  ScopedUmask(const ScopedUmask&) = delete;
  ScopedUmask& operator=(const ScopedUmask&) = delete;
  ~ScopedUmask() { ::umask(former_); }

 private:
  mode_t former_;
};

Error too_many_requests() {
  return {fmt::format("too many requests; send at most {} a second, and fewer if they are slow",
                      RateLimit::kPerSecond),
          EAGAIN};
}

Result<> send_failure(int socket, const Error& error, std::chrono::milliseconds patience) {
  wire::Reply reply;
  reply.mutable_failure()->set_message(error.message);
  reply.mutable_failure()->set_code(error.code);
  return proto::send_message(socket, reply, patience);
}

void refuse(int socket, const Error& error) { std::ignore = send_failure(socket, error, 0ms); }

void answer_requests(int socket, Session session, RateLimit& limit) {
  while (true) {
    wire::Request request;
    if (auto got = proto::receive_message(socket, request, proto::kMaxRequestBytes, kClientPatience); !got) {
      if (got.error().code == EPROTO || got.error().code == EMSGSIZE) refuse(socket, got.error());
      return;
    }
    const uint64_t start = WorkClock::nanos();
    const Result<wire::Reply> reply = limit.allow() ? session.answer(request) : fail(too_many_requests());
    limit.charge(static_cast<double>(WorkClock::nanos() - start) / 1e9);
    const auto sent = reply ? proto::send_message(socket, *reply, kClientPatience)
                            : send_failure(socket, reply.error(), kClientPatience);
    if (sent) continue;
    if (sent.error().code == EMSGSIZE) refuse(socket, sent.error());
    return;
  }
}

// Keeps two daemons that start together from each replacing the other's socket. Anyone can lock a
// shared folder, so this does not wait for long.
Fd lock_folder(const std::filesystem::path& folder) {
  Fd lock(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (int tries = 0; lock && tries < 100 && ::flock(lock.get(), LOCK_EX | LOCK_NB) != 0; ++tries) {
    std::this_thread::sleep_for(5ms);
  }
  return lock;
}

Result<> clear_stale_socket(const std::string& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return {};
  if (!S_ISSOCK(status.st_mode)) {
    return fail(
        fmt::format("{} exists and is not a socket; choose another path with --socket", printable(path)),
        EEXIST);
  }
  const auto peer = proto::connect_socket(path);
  if (peer || peer.error().code == EAGAIN) {
    return fail(
        fmt::format("another allocprofd is serving {}; use 'allocprof attach', or choose another --socket",
                    printable(path)),
        EADDRINUSE);
  }
  if (peer.error().code == ECONNREFUSED) ::unlink(path.c_str());
  return {};
}

}  // namespace

Result<std::unique_ptr<SocketServer>> SocketServer::listen(const std::string& path) {
  const auto address = proto::socket_address(path);
  if (!address) return fail(address.error());
  const auto refusal = [&path](int code) {
    return fail(fmt::format("cannot listen on {}: {}; {}choose another path with --socket", printable(path),
                            std::generic_category().message(code), ::geteuid() == 0 ? "" : "use sudo, or "),
                code);
  };
  std::error_code error;
  const auto absolute = std::filesystem::absolute(path, error);
  const ScopedUmask for_folders(0022);
  if (!error) std::filesystem::create_directories(absolute.parent_path(), error);
  if (error) return refusal(error.value());
  const Fd lock = lock_folder(absolute.parent_path());
  if (auto cleared = clear_stale_socket(path); !cleared) return fail(cleared.error());

  std::unique_ptr<SocketServer> server(new SocketServer);
  server->stop_.reset(::eventfd(0, EFD_CLOEXEC));
  server->listener_.reset(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int listener = server->listener_.get();
  struct stat status{};
  const ScopedUmask for_socket(0111);
  if (!server->stop_ || listener < 0 ||
      ::bind(listener, reinterpret_cast<const sockaddr*>(&*address), sizeof *address) != 0 ||
      ::lstat(path.c_str(), &status) != 0) {
    return refusal(errno);
  }
  server->path_ = absolute;
  server->inode_ = status.st_ino;
  if (::listen(listener, SOMAXCONN) != 0) return refusal(errno);
  return server;
}

SocketServer::~SocketServer() {
  if (struct stat status{}; ::lstat(path_.c_str(), &status) == 0 && status.st_ino == inode_)
    ::unlink(path_.c_str());
  if (!acceptor_.joinable()) return;
  ::eventfd_write(stop_.get(), 1);
  acceptor_.join();
  // Replies under way get a moment to leave; then clients that do not read are cut off.
  for (Client& client : clients_) ::shutdown(client.socket.get(), SHUT_RD);
  for (int tries = 0; tries < 500 && !clients_.empty(); ++tries) {
    std::this_thread::sleep_for(1ms);
    clients_.remove_if([](const Client& client) { return client.done.load(); });
  }
  for (Client& client : clients_) ::shutdown(client.socket.get(), SHUT_RDWR);
}

void SocketServer::start(Backend& backend) {
  acceptor_ = std::thread([this, &backend] { accept_clients(backend); });
}

void SocketServer::accept_clients(Backend& backend) {
  std::array<pollfd, 2> events{{{stop_.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}}};
  while (::poll(events.data(), events.size(), -1) < 0 || events[0].revents == 0) {
    clients_.remove_if([](const Client& client) { return client.done.load(); });
    Fd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (socket) {
      admit(std::move(socket), backend);
    } else if (errno != EAGAIN) {
      ::poll(events.data(), 1, 100);  // Out of descriptors: the client waits, and this must not spin.
    }
  }
}

Result<> SocketServer::check_room_for(const Caller& caller) const {
  size_t of_users = 0, of_caller = 0;
  for (const Client& client : clients_) {
    of_users += client.caller.controls ? 0 : 1;
    of_caller += client.caller.uid == caller.uid ? 1 : 0;
  }
  if (clients_.size() >= kMaxClients)
    return fail(fmt::format("allocprofd already has {} clients; close one", kMaxClients), EBUSY);
  if (caller.controls) return {};
  if (of_caller >= kMaxClientsOfOneUser)
    return fail(fmt::format("you already have {} clients of allocprofd; close one", of_caller), EBUSY);
  if (of_users >= kMaxClientsOfUsers)
    return fail(fmt::format("users already have {} clients of allocprofd; try later, or use sudo", of_users),
                EBUSY);
  return {};
}

// A user's connections share one limit, which outlasts them, so connecting anew gains nothing.
std::shared_ptr<RateLimit> SocketServer::limit_of(const Caller& caller) {
  if (caller.controls) return std::make_shared<RateLimit>();
  std::erase_if(limits_,
                [](const auto& one) { return one.second.use_count() == 1 && one.second->is_full(); });
  std::shared_ptr<RateLimit>& limit = limits_[caller.uid];
  if (!limit) limit = std::make_shared<RateLimit>();
  return limit;
}

void SocketServer::admit(Fd socket, Backend& backend) {
  const auto caller = Caller::of_peer(socket.get());
  if (!caller) return refuse(socket.get(), caller.error());
  if (const auto room = check_room_for(*caller); !room) return refuse(socket.get(), room.error());
  const auto limit = limit_of(*caller);
  if (!caller->controls && !limit->allow()) return refuse(socket.get(), too_many_requests());
  Client& client = clients_.emplace_back();
  client.socket = std::move(socket);
  client.caller = *caller;
  try {
    client.thread = std::jthread([&client, &backend, limit] {
      try {
        answer_requests(client.socket.get(), Session(backend, client.caller), *limit);
      } catch (const std::bad_alloc&) {
        refuse(client.socket.get(), {"allocprofd has no memory for that; select fewer processes", ENOMEM});
      }
      ::shutdown(client.socket.get(), SHUT_RDWR);
      client.done = true;
    });
  } catch (const std::system_error& error) {
    refuse(client.socket.get(), {"allocprofd cannot start a thread; try again", error.code().value()});
    clients_.pop_back();
  }
}

}  // namespace allocprof::serve
