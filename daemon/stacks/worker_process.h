// A child process that answers messages on its standard input.
#pragma once

#include <sys/eventfd.h>

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "daemon/stacks/channel.h"

namespace allocprof::stacks {

// Ends the waits of other threads, for good.
class Cancellation {
 public:
  int fd() const { return fd_.get(); }
  void cancel() const { eventfd_write(fd(), 1); }

 private:
  Fd fd_{eventfd(0, EFD_CLOEXEC)};
};

// The child dies with this object, and with the thread that started it.
class WorkerProcess {
 public:
  static Result<std::unique_ptr<WorkerProcess>> start(const std::vector<std::string>& command,
                                                      const std::vector<std::string>& environment);
  WorkerProcess(Fd process, Fd socket) : process_(std::move(process)), socket_(std::move(socket)) {}
  ~WorkerProcess();

  Result<Message> ask(const Message& request, std::chrono::milliseconds limit,
                      const Cancellation& cancellation);

 private:
  Fd process_;
  Fd socket_;
};

// The "NAME=value" entries of this process whose names start with the prefix.
std::vector<std::string> environment_with_prefix(std::string_view prefix);

}  // namespace allocprof::stacks
