#include "proto/channel.h"

#include <endian.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "base/text.h"
#include "base/units.h"

namespace allocprof::proto {
namespace {

using Deadline = std::chrono::steady_clock::time_point;

struct FrameHeader {
  std::array<char, 3> magic{'A', 'P', 'F'};
  char version = kProtocolVersion;
  uint32_t length = 0;
};

// Moves `size` bytes in the `direction` POLLIN or POLLOUT.
Result<> transfer(int socket, short direction, void* data, size_t size, Deadline deadline) {
  for (auto* at = static_cast<char*>(data); size > 0;) {
    const ssize_t moved = direction == POLLIN ? ::recv(socket, at, size, MSG_DONTWAIT)
                                              : ::send(socket, at, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (moved > 0) {
      at += moved;
      size -= moved;
      continue;
    }
    if (moved == 0 || (errno != EAGAIN && errno != EINTR))
      return fail("the connection was closed", ECONNRESET);
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Deadline::clock::now()).count();
    if (left <= 0) return fail("no answer came in time", ETIMEDOUT);
    pollfd ready{socket, direction, 0};
    ::poll(&ready, 1, static_cast<int>(left));
  }
  return {};
}

Failure oversized(size_t bytes, size_t limit) {
  return fail(fmt::format("a message of {} is over the limit of {}; ask for less",
                          format_size(static_cast<double>(bytes)), format_size(static_cast<double>(limit))),
              EMSGSIZE);
}

}  // namespace

Result<sockaddr_un> socket_address(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof address.sun_path) {
    return fail(fmt::format("'{}' cannot be a socket; choose a path of 1 to {} bytes with --socket",
                            printable(path), sizeof address.sun_path - 1),
                ENAMETOOLONG);
  }
  path.copy(address.sun_path, path.size());
  return address;
}

Result<Fd> connect_socket(const std::string& path) {
  const auto address = socket_address(path);
  if (!address) return fail(address.error());
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket ||
      ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) != 0) {
    const int code = errno;
    return fail_errno("cannot connect to " + printable(path), code);
  }
  return socket;
}

Result<> send_message(int socket, const google::protobuf::MessageLite& message,
                      std::chrono::milliseconds patience) {
  const size_t size = message.ByteSizeLong();
  if (size > kMaxReplyBytes) return oversized(size, kMaxReplyBytes);
  const FrameHeader header{.length = htole32(static_cast<uint32_t>(size))};
  std::string frame(reinterpret_cast<const char*>(&header), sizeof header);
  message.AppendToString(&frame);
  return transfer(socket, POLLOUT, frame.data(), frame.size(), Deadline::clock::now() + patience);
}

Result<> receive_message(int socket, google::protobuf::MessageLite& message, size_t max_bytes,
                         std::chrono::milliseconds patience) {
  const Deadline deadline = Deadline::clock::now() + patience;
  FrameHeader header;
  if (auto got = transfer(socket, POLLIN, &header, sizeof header, deadline); !got) return got;
  if (header.magic != FrameHeader().magic)
    return fail("the peer does not speak allocprof's protocol", EPROTO);
  if (header.version != kProtocolVersion) {
    return fail(
        fmt::format("the peer speaks protocol {}, not {}; use allocprof and allocprofd of one release",
                    int{header.version}, int{kProtocolVersion}),
        EPROTO);
  }
  const size_t size = le32toh(header.length);
  if (size > max_bytes) return oversized(size, max_bytes);
  std::string body(size, '\0');
  if (auto got = transfer(socket, POLLIN, body.data(), size, deadline); !got) return got;
  const google::protobuf::LogSilencer quiet;  // Or a peer could fill the log with complaints about its text.
  if (!message.ParseFromString(body)) return fail("the peer sent a damaged message", EPROTO);
  return {};
}

}  // namespace allocprof::proto
