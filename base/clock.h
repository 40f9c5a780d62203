// Times as nanoseconds. Events carry the monotonic clock, which never steps; only what is shown or saved is
// turned into wall-clock time.
#pragma once

#include <cstdint>
#include <ctime>

namespace allocprof {

constexpr uint64_t kMillisecond = 1'000'000;
constexpr uint64_t kSecond = 1000 * kMillisecond;

// Returns 0 if the clock cannot be read, as with the CPU clock of a process that has exited.
inline uint64_t clock_nanos(clockid_t clock) {
  timespec time{};
  if (clock_gettime(clock, &time) != 0) return 0;
  return time.tv_sec * kSecond + time.tv_nsec;
}

// This is the clock that BPF programs and perf records use.
inline uint64_t monotonic_nanos() { return clock_nanos(CLOCK_MONOTONIC); }

inline int64_t to_unix_nanos(uint64_t monotonic) {
  return static_cast<int64_t>(clock_nanos(CLOCK_REALTIME) - monotonic_nanos() + monotonic);
}

}  // namespace allocprof
