#include "base/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

namespace allocprof {
namespace {

Result<> wait_until_ready(int socket, short event, const Patience& patience) {
  while (true) {
    int64_t milliseconds = -1;
    if (patience.deadline) {
      const auto left = *patience.deadline - std::chrono::steady_clock::now();
      milliseconds = std::min<int64_t>(std::chrono::ceil<std::chrono::milliseconds>(left).count(), INT32_MAX);
      if (milliseconds <= 0) return fail("the worker ran out of time", ETIMEDOUT);
    }
    std::array<pollfd, 2> watched = {{{socket, event}, {patience.cancel_fd, POLLIN}}};
    if (poll(watched.data(), watched.size(), static_cast<int>(milliseconds)) < 0 && errno != EINTR) {
      return fail_errno("cannot wait for the worker");
    }
    if (watched[1].revents != 0) return fail("the daemon is stopping", ECANCELED);
    if (watched[0].revents != 0) return {};
  }
}

// One sendmsg or recvmsg.
struct Transfer {
  Transfer(const void* bytes, size_t size) : data{const_cast<void*>(bytes), size} {}

  alignas(cmsghdr) std::array<char, CMSG_SPACE(Message::kMaxFds * sizeof(int))> control{};
  iovec data;
  msghdr header{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

Failure worker_died() { return fail("the worker died", EPIPE); }

Result<> send_bytes(int socket, std::span<const std::byte> bytes, std::span<const Fd> fds,
                    const Patience& patience) {
  while (!bytes.empty()) {
    if (auto ready = wait_until_ready(socket, POLLOUT, patience); !ready) return ready;
    Transfer transfer(bytes.data(), bytes.size());
    cmsghdr* rights = CMSG_FIRSTHDR(&transfer.header);
    *rights = {CMSG_LEN(fds.size() * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    std::ranges::transform(fds, reinterpret_cast<int*>(CMSG_DATA(rights)), &Fd::get);
    transfer.header.msg_controllen = fds.empty() ? 0 : CMSG_SPACE(fds.size() * sizeof(int));

    const ssize_t sent = sendmsg(socket, &transfer.header, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (sent < 0) return errno == EPIPE ? worker_died() : fail_errno("cannot write to the worker");
    bytes = bytes.subspan(sent);
    fds = {};
  }
  return {};
}

Result<> receive_bytes(int socket, std::span<std::byte> bytes, std::vector<Fd>& fds,
                       const Patience& patience) {
  while (!bytes.empty()) {
    if (auto ready = wait_until_ready(socket, POLLIN, patience); !ready) return ready;
    Transfer transfer(bytes.data(), bytes.size());
    const ssize_t got = recvmsg(socket, &transfer.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (got <= 0) return worker_died();
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&transfer.header); rights && rights->cmsg_type == SCM_RIGHTS) {
      const size_t count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
      for (const int fd : std::span(reinterpret_cast<const int*>(CMSG_DATA(rights)), count))
        fds.emplace_back(fd);
    }
    if (fds.size() > Message::kMaxFds) return fail("the worker sent too many files", EPROTO);
    bytes = bytes.subspan(got);
  }
  return {};
}

}  // namespace

Result<> send_message(int socket, const Message& message, const Patience& patience) {
  if (message.fds.size() > Message::kMaxFds) return fail("too many files for one message", EMSGSIZE);
  const uint64_t size = message.bytes.size();
  return send_bytes(socket, std::as_bytes(std::span(&size, 1)), message.fds, patience).and_then([&] {
    return send_bytes(socket, std::as_bytes(std::span(message.bytes)), {}, patience);
  });
}

Result<Message> receive_message(int socket, const Patience& patience) {
  Message message;
  uint64_t size = 0;
  auto got = receive_bytes(socket, std::as_writable_bytes(std::span(&size, 1)), message.fds, patience);
  if (!got) return fail(got.error());
  if (size > Message::kMaxBytes) return fail("the worker's answer is too large", EMSGSIZE);
  message.bytes.resize(size);
  got = receive_bytes(socket, std::as_writable_bytes(std::span(message.bytes)), message.fds, patience);
  if (!got) return fail(got.error());
  return message;
}

}  // namespace allocprof
