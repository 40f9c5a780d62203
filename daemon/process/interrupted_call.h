// Hides a ptrace stop from the system call that it interrupts.
//
// The kernel restarts most calls by itself. It does not restart these, and so we do:
// - Some waits, such as epoll_wait, fail with EINTR. They are made again, for the time that they had left.
// - A blocking write or MSG_WAITALL receive that has moved some bytes returns their count. The thread is sent
//   to finish_transfer.S, which moves the rest and returns the sum.
// A signal handler that runs meanwhile still interrupts the call, as it would have.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <cstdint>

#include "daemon/process/remote_memory.h"
#include "daemon/process/thread_wait.h"

namespace allocprof::process {

struct StoppedThread {
  pid_t id = 0;
  user_regs_struct registers{};
  bool is_in_system_call() const { return static_cast<int64_t>(registers.orig_rax) >= 0; }
};

class CallRepair {
 public:
  static constexpr uint64_t kSpareBytes = 72;

  struct Code {
    // Only the C library is known to keep nothing in a call's argument registers, or below its stack.
    uint64_t libc_start = 0;
    uint64_t libc_end = 0;
    uint64_t spare = 0;  // kSpareBytes of unused code that will never be unloaded; 0 if there are none.
  };

  CallRepair(const RemoteMemory& memory, const Code& code) : memory_(memory), code_(code) {}

  // Whether a stop would cut this call short in a way that repair() cannot mend.
  bool would_cut_short(pid_t thread, const ThreadWait& wait) const;
  // Whether repair() can use the time that the thread has waited.
  bool has_time_limit(const ThreadWait& wait) const;
  // Whether the call has a time limit that repair() cannot shorten, so that a stop would start it afresh.
  bool would_restart_limit(pid_t thread, const ThreadWait& wait) const;
  // For a thread that has just stopped, and had been in its call for at least `waited_nanos`.
  void repair(StoppedThread& thread, uint64_t waited_nanos) const;

 private:
  bool is_in_libc(uint64_t address) const { return address >= code_.libc_start && address < code_.libc_end; }
  bool is_finishing(uint64_t address) const;
  void shorten_time_limit(user_regs_struct& registers, uint64_t waited_nanos) const;
  void finish_transfer(StoppedThread& thread) const;
  bool write_finishing_code(pid_t thread) const;

  const RemoteMemory& memory_;
  Code code_;
};

}  // namespace allocprof::process
