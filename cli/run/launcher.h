// Starts the command of `allocprof run`, and waits for it and all its descendants. The child is held before
// its exec until the probes are in place, so that its first allocation is seen. Signals and the exit status
// pass through, so the command behaves as it would alone.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "cli/private_daemon.h"
#include "cli/run/signal_witness.h"

namespace allocprof::cli {

class Launcher {
 public:
  struct Outcome {
    int exit_status = 0;  // As a shell gives it.
    int signal = 0;
    size_t still_running = 0;  // Descendants that the user stopped waiting for.
  };

  // Takes over this process's signals and orphans, after noting what the command must inherit.
  Launcher();
  ~Launcher();
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;

  // Forks. On return the child waits in a mount namespace of its own, if the kernel allows one.
  Result<pid_t> prepare(const std::vector<std::string>& command);
  // Lets the child exec. On failure the error's code is exec's.
  Result<> release(const std::string& preload);
  // Once it has returned, it takes two ^C to end this process.
  Outcome wait(PrivateDaemon& daemon);

 private:
  [[noreturn]] void exec_when_released(const std::vector<std::string>& command, int channel) const;
  std::vector<pid_t> descendants(const PrivateDaemon& daemon) const;
  void pass_on(const siginfo_t& signal, const std::vector<pid_t>& processes) const;

  SignalWitness witness_;  // It is constructed first, so that its child counts as unrelated.
  sigset_t handled_{};
  sigset_t original_mask_{};
  struct sigaction original_on_child_{};
  // These are not waited for. They date from before our own exec, as with a shell's `2> >(tee log)`.
  std::vector<pid_t> unrelated_children_;
  std::string program_;
  pid_t child_ = 0;
  Fd channel_;
};

}  // namespace allocprof::cli
