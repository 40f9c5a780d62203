// Holds every thread of a process still with ptrace, briefly, and unseen by the process or its parent.
//
// Only a short-lived worker may use it, with SIGCHLD blocked and SIGALRM fatal. A thread that never stops can
// be let go only by the tracer's exit, and an attach that meets an exec can be ended only by its death.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "daemon/process/interrupted_call.h"

namespace allocprof::process {

class StoppedProcess {
 public:
  using Clock = std::chrono::steady_clock;

  // The pause is to end within `allowance`. Its length is stored in `pause` when the process goes on.
  StoppedProcess(pid_t pid, const CallRepair& repair, Clock::duration allowance, Clock::duration& pause)
      : pid_(pid), repair_(repair), allowance_(allowance), pause_(pause) {}
  StoppedProcess(const StoppedProcess&) = delete;
  StoppedProcess& operator=(const StoppedProcess&) = delete;
  // Lets the process go on, and then waits a while for any thread that had not yet stopped, to repair its
  // call.
  ~StoppedProcess();

  // Fails with EAGAIN if a thread is in a call that must not be interrupted, or is slow to stop.
  Result<> stop();
  // For when the first thread is slow at a task. The process is no longer still afterwards.
  void release_all_but_first();
  bool is_still() const { return is_still_; }
  // The time at which this share of the allowance is used up.
  Clock::time_point deadline(double share) const {
    return start_ + std::chrono::duration_cast<Clock::duration>(allowance_ * share);
  }

  pid_t pid() const { return pid_; }
  // All but those that wait uninterruptibly, which will stop before they run any of the program.
  const std::vector<StoppedThread>& threads() const { return threads_; }
  // These write to read-only pages too, of which the process gets its own copy.
  Result<> write_word(uint64_t address, uint64_t value) const;
  Result<> write_words(uint64_t address, std::string_view bytes) const;

 private:
  // A thread that has long been in a wait with a time limit.
  struct LongWait {
    ThreadWait wait;
    LastRun run;
    uint64_t since = 0;
  };
  struct Tracee {
    pid_t id = 0;
    std::optional<LongWait> long_wait;
    bool is_interrupted = false;
  };

  Result<std::vector<Tracee>> inspect_threads() const;
  Result<> interrupt(const std::vector<Tracee>& tracees);
  Result<> wait_for_threads();
  void collect_stops();
  bool collect_stop(Tracee& tracee);
  void release(size_t kept);

  pid_t pid_;
  const CallRepair& repair_;
  Clock::duration allowance_;
  Clock::duration& pause_;
  Clock::time_point start_;  // Of the pause; zero until then.
  bool is_still_ = false;
  std::vector<Tracee> stopping_;  // Seized, and not yet seen to stop.
  std::vector<StoppedThread> threads_;
};

struct TraceStop {
  enum class Kind : uint8_t { kEnded, kInterrupted, kSystemCall, kSignal };
  Kind kind = Kind::kEnded;
  int signal = 0;
};

// Nothing if the deadline passes first. A signal that stopped the thread stays with it, and is delivered even
// if we die now.
std::optional<TraceStop> wait_for_stop(pid_t thread, StoppedProcess::Clock::time_point deadline);

}  // namespace allocprof::process
