#include "daemon/inject/helper_process.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "base/fd.h"

namespace allocprof::inject {
namespace {

// A job takes milliseconds, unless the target's pages must come from a disk or a network that hangs.
constexpr unsigned kLongestJobSeconds = 20;

void become_helper(int socket, int kept_fd) {
  // A copy of a probe's descriptor would keep the probe in place, and one of another helper's socket would
  // hide that helper's death.
  const auto [low, high] = std::minmax(socket, kept_fd);
  if (low > STDERR_FILENO + 1) close_range(STDERR_FILENO + 1, low - 1, 0);
  close_range(low + 1, high - 1, 0);
  close_range(high + 1, ~0U, 0);
  setsid();
  prctl(PR_SET_NAME, "gate-helper");
  signal(SIGCHLD, SIG_DFL);
  signal(SIGALRM, SIG_DFL);
  sigset_t blocked;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGALRM);
  sigprocmask(SIG_SETMASK, &blocked, nullptr);
  alarm(kLongestJobSeconds);
}

}  // namespace

// The helper sends an empty message to ask, and any other as its result.
Result<Message> run_in_helper(int kept_fd, const std::function<Message(const AskDaemon&)>& job,
                              const std::function<Message()>& answer) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    return fail_errno("cannot start a helper process");
  const Fd daemon_end(ends[0]);
  Fd helper_end(ends[1]);
  const pid_t helper = fork();
  if (helper < 0) return fail_errno("cannot start a helper process");
  if (helper == 0) {
    const int socket = helper_end.get();
    become_helper(socket, kept_fd);
    const Message result = job([&](std::chrono::steady_clock::time_point deadline) -> Result<Message> {
      auto reply = send_message(socket, {}).and_then([&] { return receive_message(socket, {deadline}); });
      if (reply) return reply;
      shutdown(socket, SHUT_RD);  // A late answer must not block the daemon.
      return fail("the daemon was too busy to go on", EAGAIN);
    });
    _exit(send_message(socket, result) ? 0 : 1);
  }
  helper_end.reset();
  Result<Message> message;
  while ((message = receive_message(daemon_end.get())) && message->bytes.empty()) {
    (void)send_message(daemon_end.get(), answer());
  }
  int status = 0;
  while (waitpid(helper, &status, 0) < 0 && errno == EINTR) continue;
  if (message) return message;
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM) return fail("the process does not respond", EAGAIN);
  return fail("the helper process was killed");
}

}  // namespace allocprof::inject
