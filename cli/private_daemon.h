// allocprofd as a child of this process.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "proto/control.pb.h"

namespace allocprof::cli {

// A daemon on a socket of its own. It ends with this object, or with the thread that started it.
class PrivateDaemon {
 public:
  // Returns once the socket takes connections. `arguments` are flags, each followed by its value.
  static Result<std::unique_ptr<PrivateDaemon>> start(std::vector<std::string> arguments,
                                                      const wire::CaptureSettings& capture);
  ~PrivateDaemon();

  std::string socket() const { return folder_ + "/sock"; }
  pid_t pid() const { return pid_; }
  // For a caller that waits for any child, and got this one.
  void was_reaped(int wait_status);
  // The daemon's own last words if it has died, else `error`.
  Error explain(const Error& error);
  // What it has logged, unless --log-level sent that to stderr.
  std::string log() const;

 private:
  PrivateDaemon() = default;
  bool ends_within(int milliseconds);

  std::string folder_;
  Fd log_;
  pid_t pid_ = 0;  // 0 once reaped.
  int wait_status_ = 0;
};

// Runs allocprofd to its end, and returns what it printed.
Result<std::string> daemon_output(const std::vector<std::string>& arguments);

// The null-terminated array that exec takes.
std::vector<char*> exec_array(const std::vector<std::string>& words);

}  // namespace allocprof::cli
