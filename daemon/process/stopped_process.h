// Holds every thread of a process still, unseen by its parent. For a helper process only: see
// helper_process.h.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "base/result.h"

namespace allocprof::inject {

struct StoppedThread {
  pid_t id = 0;
  user_regs_struct registers{};
  bool is_in_system_call() const { return static_cast<int64_t>(registers.orig_rax) >= 0; }
};

class StoppedProcess {
 public:
  explicit StoppedProcess(pid_t pid) : pid_(pid) {}
  StoppedProcess(const StoppedProcess&) = delete;
  StoppedProcess& operator=(const StoppedProcess&) = delete;
  ~StoppedProcess();

  // Fails with EAGAIN if a thread is in the middle of a transfer, or slow to stop. A slow one is let go only
  // when the helper exits.
  Result<> stop();
  pid_t pid() const { return pid_; }
  const std::vector<StoppedThread>& threads() const { return threads_; }
  // Also to read-only pages, of which the process gets its own copy.
  Result<> write_word(uint64_t address, uint64_t value) const;

 private:
  pid_t pid_;
  std::vector<StoppedThread> threads_;
};

struct TraceStop {
  enum class Kind : uint8_t { kEnded, kInterrupted, kSystemCall, kSignal };
  Kind kind = Kind::kEnded;
  int signal = 0;
};

// A signal that stopped the thread stays with it, and is delivered even if we die now.
Result<TraceStop> wait_for_stop(pid_t thread, std::chrono::steady_clock::time_point deadline);

}  // namespace allocprof::inject
