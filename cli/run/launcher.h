// The command under `run`: held until the probes are ready, then watched until all its descendants end.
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
  // From its return on, a second ^C ends this process.
  Outcome wait(PrivateDaemon& daemon);

 private:
  [[noreturn]] void become(const std::vector<std::string>& command, int channel) const;
  std::vector<pid_t> descendants(const PrivateDaemon& daemon) const;
  void pass_on(const siginfo_t& signal, const std::vector<pid_t>& processes) const;

  SignalWitness witness_;  // First, so that it is among the strangers.
  sigset_t handled_{};
  sigset_t original_mask_{};
  struct sigaction original_on_child_{};
  std::vector<pid_t> strangers_;  // Children from before our own exec, as with a shell's `2> >(tee log)`.
  std::string program_;
  pid_t child_ = 0;
  Fd channel_;
};

}  // namespace allocprof::cli
