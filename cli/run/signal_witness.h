// Tells a signal that was sent to this whole process group from one sent to this process alone, which the
// kernel does not say: an idle child in the group gets only the first kind.
#pragma once

#include <sys/types.h>

#include <csignal>

#include "base/fd.h"

namespace allocprof::cli {

class SignalWitness {
 public:
  // If no child can be started, no signal is witnessed.
  SignalWitness();
  ~SignalWitness();
  SignalWitness(const SignalWitness&) = delete;
  SignalWitness& operator=(const SignalWitness&) = delete;

  // Ask once for each signal that this process takes. The kernel signals the younger members first.
  bool also_got(const siginfo_t& signal) const;

 private:
  pid_t child_ = -1;
  Fd channel_;
};

}  // namespace allocprof::cli
