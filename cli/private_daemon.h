// Starts allocprofd as a child of this process, on a socket that nobody else knows. This is how `run`, and
// `top`, `leaks` and `explain` with --pid, work where no daemon is running.
#pragma once

#include <sys/types.h>

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "proto/control.pb.h"

namespace allocprof::cli {

// The daemon ends with this object, or with the thread that started it.
class PrivateDaemon {
 public:
  // The daemon logs its warnings to a file, which the command relays when that will not disturb its own
  // output. If the user gives --log-level, the log goes straight to stderr, unless a full screen is there.
  enum class Stderr { kFree, kFullScreen };

  // Returns once the socket takes connections. `arguments` are flags, each followed by its value.
  static Result<std::unique_ptr<PrivateDaemon>> start(std::vector<std::string> arguments,
                                                      const wire::CaptureSettings& capture,
                                                      Stderr use = Stderr::kFree);
  ~PrivateDaemon();

  std::string socket() const { return folder_ + "/sock"; }
  // This is 0 once the daemon is known to have ended.
  pid_t pid() const { return pid_; }
  // A caller that waits for any child must say so if it got the daemon.
  void was_reaped(int wait_status);
  // If the daemon has died, returns why, since that is the real cause. Otherwise returns `error`.
  Error explain(const Error& error);

  // Returns the whole lines that were logged after byte `position`, and advances it.
  std::vector<std::string> read_log(size_t& position) const;
  // Prints on stderr the lines that it has not printed yet, such as the notice that a gate was placed.
  // Of lines that say the same of several processes, it prints the first.
  void relay_log();

 private:
  PrivateDaemon() = default;
  bool ends_within(int milliseconds);
  Error cause_of_exit() const;

  std::string folder_;
  Fd log_;
  size_t relayed_bytes_ = 0;
  std::set<std::string> relayed_kinds_;
  pid_t pid_ = 0;
  int wait_status_ = 0;
};

// Runs allocprofd to its end, and returns what it printed.
Result<std::string> daemon_output(const std::vector<std::string>& arguments);

// Makes the null-terminated array that exec takes. It points into `words`.
std::vector<char*> exec_array(const std::vector<std::string>& words);

}  // namespace allocprof::cli
