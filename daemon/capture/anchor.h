// An idle child process, on which perf events are opened that must outlive any one target. Opened on the
// daemon, they would put breakpoints in the daemon; opened on no process, in every one. It also runs the loop
// that times a trap.
#pragma once

#include <cstdint>
#include <memory>

#include "base/fd.h"
#include "base/result.h"

namespace allocprof::capture {

class Anchor {
 public:
  // Call before any thread starts.
  static Result<std::unique_ptr<Anchor>> start();
  Anchor(const Anchor&) = delete;
  Anchor& operator=(const Anchor&) = delete;
  ~Anchor();

  uint32_t pid() const { return pid_; }
  // Of a function in this program that starts with a push.
  static uint64_t timed_function_address();
  // The nanoseconds that one call of it takes in the anchor.
  Result<double> time_call() const;

 private:
  Anchor(uint32_t pid, Fd channel) : pid_(pid), channel_(std::move(channel)) {}

  uint32_t pid_;
  Fd channel_;
};

}  // namespace allocprof::capture
