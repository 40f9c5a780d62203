// A child process that answers messages on its standard input. Work that may crash, hang or use the network
// is done in one, where it can be given a time limit and killed.
#pragma once

#include <sys/eventfd.h>

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "base/channel.h"

namespace allocprof::stacks {

// The first byte of a request.
enum class RequestKind : uint8_t { kNames, kDownload };

// Once cancel() is called, every wait that is given this object fails at once, now and later.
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

// Returns the "NAME=value" entries of this process's environment that start with the prefix.
std::vector<std::string> environment_with_prefix(std::string_view prefix);

}  // namespace allocprof::stacks
