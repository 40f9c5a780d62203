#include "daemon/process/sockets.h"

#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <string>

#include "base/files.h"
#include "base/proc.h"

namespace allocprof::process {
namespace {

// The thread's groups in the controllers of cgroup v1 that mark network traffic.
std::string network_cgroups(pid_t thread) {
  const std::string all = read_file(proc_path(thread, "cgroup")).value_or("");
  std::string groups;
  for (const std::string& line : std::vector<std::string>(absl::StrSplit(all, '\n'))) {
    if (line.find(":net_") != std::string::npos) groups += line;
  }
  return groups;
}

}  // namespace

Fd copy_descriptor(pid_t thread, int fd) {
  // Before Linux 6.9 only the main thread can be named, and it may have exited.
  constexpr int kOneThread = O_EXCL;
  Fd process(static_cast<int>(syscall(SYS_pidfd_open, thread, kOneThread)));
  if (!process) {
    const long pid = std::strtol(status_field(thread, "Tgid").c_str(), nullptr, 10);
    process.reset(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  }
  return Fd(static_cast<int>(syscall(SYS_pidfd_getfd, process.get(), fd, 0)));
}

bool socket_has_timeout(pid_t thread, int fd, int option) {
  std::error_code error;
  const auto link = std::filesystem::read_symlink(proc_path(thread, "fd/" + std::to_string(fd)), error);
  if (!link.native().starts_with("socket:")) return false;
  // A copy would give the socket our own traffic class.
  if (network_cgroups(thread) != network_cgroups(gettid())) return false;
  const Fd copy = copy_descriptor(thread, fd);
  timeval timeout{};
  socklen_t size = sizeof timeout;
  return copy && getsockopt(copy.get(), SOL_SOCKET, option, &timeout, &size) == 0 &&
         (timeout.tv_sec != 0 || timeout.tv_usec != 0);
}

}  // namespace allocprof::process
