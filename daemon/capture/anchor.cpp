#include "daemon/capture/anchor.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/clock.h"

namespace allocprof::capture {
namespace {

[[gnu::naked, gnu::noinline]] void timed_function() { asm("push %rbp\n pop %rbp\n ret"); }

double time_calls() {
  constexpr int kCalls = 64;
  std::array<uint64_t, 15> batches{};
  for (uint64_t& nanos : batches) {
    const uint64_t start = monotonic_nanos();
    for (int call = 0; call < kCalls; call++) timed_function();
    nanos = monotonic_nanos() - start;
  }
  std::ranges::sort(batches);
  return static_cast<double>(batches[batches.size() / 2]) / kCalls;
}

// Ends when the daemon's end of the channel closes, however the daemon ends.
[[noreturn]] void serve_timings(int channel) {
  prctl(PR_SET_NAME, "allocprof-idle");
  dup2(channel, STDIN_FILENO);
  close_range(STDOUT_FILENO, ~0U, 0);
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  for (char request = 0; read(STDIN_FILENO, &request, 1) == 1;) {
    const double nanos = time_calls();
    if (write(STDIN_FILENO, &nanos, sizeof nanos) < 0) break;
  }
  _exit(0);
}

}  // namespace

Result<std::unique_ptr<Anchor>> Anchor::start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return fail_errno("cannot make a socket");
  Fd ours(ends[0]);
  const Fd theirs(ends[1]);
  const pid_t child = fork();
  if (child < 0) return fail_errno("cannot start a helper process");
  if (child == 0) serve_timings(theirs.get());
  return std::unique_ptr<Anchor>(new Anchor(child, std::move(ours)));
}

Anchor::~Anchor() {
  kill(static_cast<pid_t>(pid_), SIGKILL);
  waitpid(static_cast<pid_t>(pid_), nullptr, 0);
}

uint64_t Anchor::timed_function_address() { return reinterpret_cast<uint64_t>(&timed_function); }

Result<double> Anchor::time_call() const {
  double nanos = 0;
  if (send(channel_.get(), "?", 1, MSG_NOSIGNAL) != 1 ||
      recv(channel_.get(), &nanos, sizeof nanos, 0) != sizeof nanos) {
    return fail("the helper process has gone");
  }
  return nanos;
}

}  // namespace allocprof::capture
