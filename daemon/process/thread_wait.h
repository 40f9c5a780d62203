// What a thread that is asleep in the kernel waits in, and for how long it has. /proc tells both without
// waking the thread, so this is how to learn what a stop would interrupt.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <map>
#include <optional>

namespace allocprof::process {

struct ThreadWait {
  int64_t call = -1;  // -1 for a page fault.
  std::array<uint64_t, 6> arguments{};
  uint64_t instruction = 0;
  bool is_uninterruptible = false;
  int processor = 0;  // Where it last ran.
};

// Nothing if the thread is running or has gone.
std::optional<ThreadWait> read_wait(pid_t thread);

// The scheduler's record of a thread's last turn on a processor.
struct LastRun {
  uint64_t end = 0;  // In nanoseconds on that processor's own clock, which leaves out stolen time.
  uint64_t sleeps = 0;

  bool operator==(const LastRun&) const = default;
};

// Nothing on a kernel without /proc/PID/sched.
std::optional<LastRun> read_last_run(pid_t thread);

// Turns the processors' clocks into CLOCK_MONOTONIC. It reads each by moving the calling thread there.
class SchedulerClocks {
 public:
  // Never earlier than the truth.
  std::optional<uint64_t> to_monotonic(int processor, uint64_t nanos);

 private:
  std::map<int, std::optional<uint64_t>> offsets_;
};

}  // namespace allocprof::process
