// Makes system calls on a thread of a stopped process, such that we may die at any instant.
//
// Before its registers change, the thread is given its way back: borrowed_code.S and the old values, in the
// unused end of some library's last page of code. Left alone, it finishes the call at hand and takes that
// way. It makes no call and no return, so it is safe under a shadow stack.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "daemon/inject/remote_objects.h"
#include "daemon/process/stopped_process.h"

namespace allocprof::inject {

using process::StoppedProcess;
using process::StoppedThread;

class BorrowedThread {
 public:
  static Result<std::unique_ptr<BorrowedThread>> borrow(StoppedProcess& process, RemoteMemory& memory,
                                                        const std::vector<NamedObject>& objects);
  BorrowedThread(StoppedProcess& process, const RemoteMemory& memory, const StoppedThread& thread)
      : process_(process), memory_(memory), thread_(thread) {}
  BorrowedThread(const BorrowedThread&) = delete;
  BorrowedThread& operator=(const BorrowedThread&) = delete;
  ~BorrowedThread();

  // `name` is for the error.
  Result<uint64_t> call(const char* name, long number, std::array<uint64_t, 6> arguments);
  // Maps one of our files as code. It is sent over a socket, so the process need not be able to see it.
  Result<> map_code(int fd, uint64_t address, uint64_t size);
  // Writable, and left out of the profiles of mappings.
  Result<uint64_t> map_anonymous(uint64_t size, uint64_t flags = 0);

 private:
  Result<> prepare(uint64_t place);
  std::optional<process::TraceStop> wait_for_thread();
  Result<> run_system_calls(int count);
  Result<> send_and_map(int fd, uint64_t address, uint64_t size);
  Result<> close_descriptors();

  StoppedProcess& process_;
  const RemoteMemory& memory_;
  StoppedThread thread_;
  uint64_t signal_mask_ = 0;
  uint64_t code_ = 0;  // Where borrowed_code.S is; 0 until the thread is sent there.
  std::string overwritten_;
  uint64_t mailbox_ = 0;
  bool is_late_ = false;  // It has not come back from a call.
};

}  // namespace allocprof::inject
