#include "cli/run/signal_witness.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

namespace allocprof::cli {
namespace {

[[noreturn]] void answer_questions(int channel) {
  // Whoever signals allocprof by name must not reach this too.
  ::prctl(PR_SET_NAME, "signal-witness");
  std::memset(program_invocation_name, ' ', std::strlen(program_invocation_name));
  ::dup2(channel, 0);
  ::close_range(1, ~0U, 0);
  for (siginfo_t theirs{}; ::recv(0, &theirs, sizeof theirs, 0) == sizeof theirs;) {
    sigset_t asked;
    sigemptyset(&asked);
    sigaddset(&asked, theirs.si_signo);
    const timespec no_wait{};
    siginfo_t ours{};
    // One from another sender was meant for this process alone, perhaps long ago.
    const bool got = ::sigtimedwait(&asked, &ours, &no_wait) > 0 && ours.si_pid == theirs.si_pid;
    ::send(0, &got, sizeof got, MSG_NOSIGNAL);
  }
  ::_exit(0);
}

}  // namespace

SignalWitness::SignalWitness() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  channel_.reset(ends[0]);
  const Fd far_end(ends[1]);
  sigset_t all, before;
  sigfillset(&all);
  ::sigprocmask(SIG_BLOCK, &all, &before);
  child_ = ::fork();
  if (child_ == 0) {
    channel_.reset();
    answer_questions(far_end.get());
  }
  ::sigprocmask(SIG_SETMASK, &before, nullptr);
}

SignalWitness::~SignalWitness() {
  // Unless it has been reaped already, and its pid may be another's.
  if (child_ < 0 || ::waitpid(child_, nullptr, WNOHANG) != 0) return;
  ::kill(child_, SIGKILL);
  ::waitpid(child_, nullptr, 0);
}

bool SignalWitness::also_got(const siginfo_t& signal) const {
  // In case it was stopped with the group, and only this process was continued.
  if (child_ > 0 && ::waitpid(child_, nullptr, WNOHANG) == 0) ::kill(child_, SIGCONT);
  bool got = false;
  return ::send(channel_.get(), &signal, sizeof signal, MSG_NOSIGNAL) == sizeof signal &&
         TEMP_FAILURE_RETRY(::recv(channel_.get(), &got, sizeof got, 0)) == sizeof got && got;
}

}  // namespace allocprof::cli
