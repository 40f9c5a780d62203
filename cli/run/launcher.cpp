#include "cli/run/launcher.h"

#include <fmt/core.h>
#include <grp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>

#include "base/files.h"
#include "base/proc.h"
#include "cli/invoker.h"
#include "gate/exec_environment.h"

namespace allocprof::cli {
namespace {

constexpr std::array kPassedSignals{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH};

std::vector<pid_t> own_children() {
  const std::vector<Pid> children = list_own_children();
  return {children.begin(), children.end()};
}

bool drop_to(const Invoker& user) {
  if (!user.name.empty()) {
    ::setenv("HOME", user.home.c_str(), 1);
    ::setenv("USER", user.name.c_str(), 1);
    ::setenv("LOGNAME", user.name.c_str(), 1);
  }
  return ::setgroups(user.groups.size(), user.groups.data()) == 0 && ::setgid(user.gid) == 0 &&
         ::setuid(user.uid) == 0;
}

// The terminal signals its whole foreground group. A hang-up goes to the session's leader alone.
bool is_from_terminal(const siginfo_t& signal) {
  return signal.si_code == SI_KERNEL && signal.si_signo != SIGALRM &&
         (signal.si_signo != SIGHUP || ::getsid(0) != ::getpid());
}

// One ^C is not enough: it may be a late one for the command, and the profile may have taken hours.
void end_at_second_interrupt() {
  struct sigaction action{};
  ::sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler == SIG_IGN) return;
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  const timespec no_wait{};
  ::sigtimedwait(&interrupt, nullptr, &no_wait);
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  action.sa_handler = [](int) {
    constexpr std::string_view kNotice = "allocprof: fetching the profile; ^C again abandons it\n";
    const int saved_errno = errno;
    std::ignore = ::write(STDERR_FILENO, kNotice.data(), kNotice.size());
    errno = saved_errno;
  };
  ::sigaction(SIGINT, &action, nullptr);
  ::sigprocmask(SIG_UNBLOCK, &interrupt, nullptr);
}

}  // namespace

Launcher::Launcher() : unrelated_children_(own_children()) {
  sigemptyset(&handled_);
  for (const int signal : kPassedSignals) sigaddset(&handled_, signal);
  sigaddset(&handled_, SIGCHLD);
  ::sigprocmask(SIG_BLOCK, nullptr, &original_mask_);
  const struct sigaction by_default{};
  ::sigaction(SIGCHLD, &by_default, &original_on_child_);
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
}

Launcher::~Launcher() {
  // A child that was never released sees the channel close, and leaves.
  channel_.reset();
  if (child_ > 0) ::waitpid(child_, nullptr, 0);
}

Result<pid_t> Launcher::prepare(const std::vector<std::string>& command) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return fail_errno("cannot start the command");
  channel_.reset(ends[0]);
  Fd far_end(ends[1]);
  program_ = command[0];
  child_ = ::fork();
  if (child_ < 0) return fail_errno("cannot start the command");
  if (child_ == 0) {
    channel_.reset();
    exec_when_released(command, far_end.get());
  }
  far_end.reset();
  if (char ready = 0; ::recv(channel_.get(), &ready, 1, 0) != 1)
    return fail("the command was killed before it began");
  return child_;
}

// Allocates nothing after it reports ready: from then on, its allocations would count as the command's.
void Launcher::exec_when_released(const std::vector<std::string>& command, int channel) const {
  ::unshare(CLONE_NEWNS);
  const std::vector<char*> argv = exec_array(command);
  const auto invoker = find_invoker();
  int error = invoker && !drop_to(*invoker) ? errno : 0;

  constexpr std::string_view kPreload = "LD_PRELOAD=";
  std::vector<char*> environment;
  std::string_view preloaded;
  for (char** entry = environ; *entry; ++entry) {
    if (std::string_view(*entry).starts_with(kPreload)) preloaded = *entry + kPreload.size();
    environment.push_back(*entry);
  }
  environment.reserve(environment.size() + 2);
  std::string preload;
  preload.reserve(kPreload.size() + PATH_MAX + preloaded.size() + 2);

  // The message is one byte, then the library.
  std::array<char, PATH_MAX + 1> message{};
  ::send(channel, message.data(), 1, MSG_NOSIGNAL);
  const ssize_t size = ::recv(channel, message.data(), message.size(), 0);
  if (size <= 0) ::_exit(1);
  if (size > 1 && gate::is_readable(&message[1]) && gate::can_preload_into_found(argv[0], ::getenv("PATH"))) {
    preload.append(kPreload)
        .append(&message[1], size - 1)
        .append(preloaded.empty() ? "" : ":")
        .append(preloaded);
    std::erase_if(environment, [&](std::string_view entry) { return entry.starts_with(kPreload); });
    environment.push_back(preload.data());
  }
  environment.push_back(nullptr);

  ::sigaction(SIGCHLD, &original_on_child_, nullptr);
  ::sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
  if (error == 0) {
    ::execvpe(argv[0], argv.data(), environment.data());
    error = errno;
  }
  ::send(channel, &error, sizeof error, MSG_NOSIGNAL);
  ::_exit(1);
}

Result<> Launcher::release(const std::string& preload) {
  sigset_t blocked = handled_;
  sigaddset(&blocked, SIGPIPE);  // A closed stderr must not cost the profile.
  ::sigprocmask(SIG_BLOCK, &blocked, nullptr);
  const std::string message = "!" + preload;
  ::send(channel_.get(), message.data(), message.size(), MSG_NOSIGNAL);
  int error = 0;
  if (::recv(channel_.get(), &error, sizeof error, 0) != sizeof error) return {};
  return fail(fmt::format("cannot run {}: {}; check its {}", program_, std::generic_category().message(error),
                          error == ENOENT ? "name and PATH (sudo may reset PATH)" : "permissions and format"),
              error);
}

std::vector<pid_t> Launcher::descendants(const PrivateDaemon& daemon) const {
  std::vector<pid_t> children = own_children();
  std::erase_if(children, [&](pid_t pid) {
    return pid == daemon.pid() || std::ranges::count(unrelated_children_, pid) > 0;
  });
  return children;
}

// A signal that was sent to the whole process group has reached its members already, and is not sent twice.
void Launcher::pass_on(const siginfo_t& signal, const std::vector<pid_t>& processes) const {
  const bool went_to_group = witness_.also_got(signal);
  if (is_from_terminal(signal)) return;
  for (const pid_t pid : processes) {
    if (!went_to_group || ::getpgid(pid) != ::getpgrp()) ::kill(pid, signal.si_signo);
  }
}

Launcher::Outcome Launcher::wait(PrivateDaemon& daemon) {
  Outcome outcome;
  bool announced = false;
  while (true) {
    int status = 0;
    for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
      if (pid == daemon.pid()) daemon.was_reaped(status);
      std::erase(unrelated_children_, pid);
      if (pid != child_) continue;
      child_ = 0;
      outcome.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
      outcome.exit_status = outcome.signal != 0 ? 128 + outcome.signal : WEXITSTATUS(status);
    }
    const std::vector<pid_t> awaited = child_ > 0 ? std::vector{child_} : descendants(daemon);
    if (awaited.empty()) break;

    siginfo_t signal{};
    const timespec a_while{.tv_sec = 2};
    const bool may_announce = child_ == 0 && !announced;
    if (::sigtimedwait(&handled_, &signal, may_announce ? &a_while : nullptr) < 0) {
      if (errno != EAGAIN) continue;
      announced = true;
      std::ignore = write_all(
          STDERR_FILENO,
          "allocprof: the command has ended; waiting for the processes that it left (^C stops waiting)\n");
      continue;
    }
    if (signal.si_signo == SIGCHLD) continue;
    pass_on(signal, awaited);
    if (child_ == 0 &&
        (signal.si_signo == SIGINT || signal.si_signo == SIGTERM || signal.si_signo == SIGQUIT)) {
      outcome.still_running = awaited.size();
      break;
    }
  }
  end_at_second_interrupt();
  return outcome;
}

}  // namespace allocprof::cli
