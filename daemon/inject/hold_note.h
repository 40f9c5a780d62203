// What the daemon and the holder of opens say to each other, over a SOCK_SEQPACKET pair.
#pragma once

#include <cstdint>
#include <optional>

#include "base/fd.h"

namespace allocprof::inject {

struct HoldNote {
  enum class Kind : uint32_t {
    kWaiting,  // From the holder, with the file.
    kPing,     // From the holder; the daemon sends it back.
    kRelease,
    kReleaseForGood,
  };
  Kind kind = Kind::kPing;
  uint32_t pid = 0;
  uint64_t number = 0;  // Of the open.
  uint64_t since = 0;   // When it began to wait.
};

// Never waits: false if the peer has gone or has too much to read.
bool send_note(int socket, HoldNote note, int file = -1);
// Waits; nothing once the peer has gone. `file` stays empty if there is no descriptor to spare for it.
std::optional<HoldNote> receive_note(int socket, Fd& file);

}  // namespace allocprof::inject
