// Length-prefixed messages, with descriptors, between the daemon and a worker process that it has started:
// one that names symbols, or one that places the gate.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace allocprof {

// Written with put(), read with a binary::ByteReader.
struct Message {
  static constexpr size_t kMaxBytes = 64 << 20;
  static constexpr size_t kMaxFds = 3;

  template <class T>
    requires std::is_arithmetic_v<T> || std::is_enum_v<T>
  void put(T value) {
    const auto* first = reinterpret_cast<const uint8_t*>(&value);
    bytes.insert(bytes.end(), first, first + sizeof value);
  }
  void put(std::string_view text) {
    bytes.insert(bytes.end(), text.begin(), text.end());
    bytes.push_back(0);
  }

  std::vector<uint8_t> bytes;
  std::vector<Fd> fds;
};

struct Patience {
  std::optional<std::chrono::steady_clock::time_point> deadline;  // Past it, ETIMEDOUT.
  int cancel_fd = -1;                                             // Once it is readable, ECANCELED.
};

Result<> send_message(int socket, const Message& message, const Patience& patience = {});
Result<Message> receive_message(int socket, const Patience& patience = {});

}  // namespace allocprof
