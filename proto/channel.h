// Sends and receives messages on the daemon's Unix socket. A stream has no boundaries, so each message is
// framed: "APF", the protocol's version, a 32-bit little-endian length, and then the protobuf. Every call has
// a deadline and a size limit, because any local user may be the peer.
#pragma once

#include <google/protobuf/message_lite.h>
#include <sys/un.h>

#include <chrono>
#include <string>

#include "base/fd.h"
#include "base/result.h"

namespace allocprof::proto {

constexpr char kProtocolVersion = 1;
// A request names processes and no more, so one this large is a mistake or an attack.
constexpr size_t kMaxRequestBytes = size_t{1} << 20;
// A reply may hold a whole export. Protobuf cannot parse more than 2 GiB.
constexpr size_t kMaxReplyBytes = size_t{1} << 30;

Result<sockaddr_un> socket_address(const std::string& path);
// This never waits: a full backlog is EAGAIN.
Result<Fd> connect_socket(const std::string& path);

// Both fail with ETIMEDOUT unless the whole message passes within `patience`.
Result<> send_message(int socket, const google::protobuf::MessageLite& message,
                      std::chrono::milliseconds patience);
// ECONNRESET: the peer is gone. EPROTO: it sent something else. EMSGSIZE: it sent too much.
Result<> receive_message(int socket, google::protobuf::MessageLite& message, size_t max_bytes,
                         std::chrono::milliseconds patience);

}  // namespace allocprof::proto
