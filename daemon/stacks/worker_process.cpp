#include "daemon/stacks/worker_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

namespace allocprof::stacks {
namespace {

// A worker that is stuck in a dead file system ignores even SIGKILL, so the wait for it has a limit.
constexpr int kExitWaitMilliseconds = 2000;

std::vector<char*> null_terminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// The child gets the socket and no other descriptor, and no terminal to be interrupted from.
Result<pid_t> spawn_on_socket(const std::vector<std::string>& command,
                              const std::vector<std::string>& environment, int socket) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  // systemd stops a service by signalling all its processes, and the last snapshot still needs names.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGTERM);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

  pid_t pid = 0;
  const int code = posix_spawn(&pid, command[0].c_str(), &actions, &attributes,
                               null_terminated(command).data(), null_terminated(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) return fail_errno("cannot start " + command[0], code);
  return pid;
}

}  // namespace

Result<std::unique_ptr<WorkerProcess>> WorkerProcess::start(const std::vector<std::string>& command,
                                                            const std::vector<std::string>& environment) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return fail_errno("cannot start a worker");
  Fd ours(ends[0]);
  Fd theirs(ends[1]);
  auto variables = environment_with_prefix("LD_LIBRARY_PATH=");
  variables.insert(variables.end(), environment.begin(), environment.end());
  const auto pid = spawn_on_socket(command, variables, theirs.get());
  if (!pid) return fail(pid.error());
  theirs.reset();

  Fd process(static_cast<int>(syscall(SYS_pidfd_open, *pid, 0)));
  if (const int code = errno; !process) {
    ours.reset();  // The worker exits when its socket closes.
    waitpid(*pid, nullptr, 0);
    return fail_errno("cannot watch a worker", code);
  }
  return std::make_unique<WorkerProcess>(std::move(process), std::move(ours));
}

WorkerProcess::~WorkerProcess() {
  socket_.reset();
  syscall(SYS_pidfd_send_signal, process_.get(), SIGKILL, nullptr, 0);
  pollfd exit{process_.get(), POLLIN};
  while (poll(&exit, 1, kExitWaitMilliseconds) < 0 && errno == EINTR) {
  }
  siginfo_t status{};
  waitid(P_PIDFD, process_.get(), &status, WEXITED | WNOHANG);
}

Result<Message> WorkerProcess::ask(const Message& request, std::chrono::milliseconds limit,
                                   const Cancellation& cancellation) {
  const Patience patience{std::chrono::steady_clock::now() + limit, cancellation.fd()};
  return send_message(socket_.get(), request, patience).and_then([&] {
    return receive_message(socket_.get(), patience);
  });
}

std::vector<std::string> environment_with_prefix(std::string_view prefix) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry; ++entry) {
    if (std::string_view(*entry).starts_with(prefix)) entries.emplace_back(*entry);
  }
  return entries;
}

}  // namespace allocprof::stacks
