// The process that answers fanotify. It is apart from the daemon so that it can let opens go on while the
// daemon is stopped or stuck, which the kernel does only once the daemon is dead.
#pragma once

#include <sys/fanotify.h>
#include <sys/types.h>

#include <cstdint>

#include "base/clock.h"

namespace allocprof::inject {

constexpr uint64_t kHeldOpens = FAN_OPEN_PERM | FAN_OPEN_EXEC_PERM;

// Opens go on if the daemon gives no sign of life for the first, or releases none for the second. None is
// then held until it has caught up.
constexpr uint64_t kLongestSilence = 2 * kSecond;
constexpr uint64_t kLongestHold = 60 * kSecond;

// For a fork of `daemon`. Passes opens of code down `channel`, and ends when that closes.
[[noreturn]] void hold_opens(int group, int channel, pid_t daemon, uint64_t longest_hold);

}  // namespace allocprof::inject
