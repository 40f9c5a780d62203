// Tells a signal that was sent to the whole process group from one sent to this process alone. `run` must
// pass on only the second kind, or its command would get the signal twice. The kernel does not say which it
// was, but an idle child in the group receives only the first kind.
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

  // Ask once for each signal that this process takes. The kernel signals a group's newest members first, so
  // the child has its copy by then.
  bool also_got(const siginfo_t& signal) const;

 private:
  pid_t child_ = -1;
  Fd channel_;
};

}  // namespace allocprof::cli
