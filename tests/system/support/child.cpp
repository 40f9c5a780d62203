#include "tests/system/support/child.h"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <stdexcept>

#include "base/files.h"

namespace allocprof::test {
namespace {

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::runtime_error("cannot make a pipe");
    reader.reset(ends[0]);
    writer.reset(ends[1]);
  }
  Fd reader;
  Fd writer;
};

bool readable_within(int fd, std::chrono::milliseconds limit) {
  pollfd wanted{fd, POLLIN, 0};
  return TEMP_FAILURE_RETRY(poll(&wanted, 1, static_cast<int>(limit.count()))) > 0;
}

[[noreturn]] void become(Args argv, Launch launch) {
  // Whatever runs the tests may have left descriptors open, and signals ignored or blocked.
  close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
  for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (std::string& setting : launch.environment) putenv(setting.data());
  std::vector<char*> words;
  for (std::string& word : argv) words.push_back(word.data());
  words.push_back(nullptr);

  const bool moved = launch.directory.empty() || chdir(launch.directory.c_str()) == 0;
  const bool changed_user =
      !launch.user || (setgroups(0, nullptr) == 0 && setgid(*launch.user) == 0 && setuid(*launch.user) == 0);
  // Covers a test that is killed before its destructors run.
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (moved && changed_user) execvp(words[0], words.data());
  std::perror(words[0]);
  _exit(127);
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << "status " << outcome.status << "\nstdout: " << outcome.out.substr(0, 2000)
                << "\nstderr: " << outcome.err;
}

Child::Child(const Args& argv, const Launch& launch) : errors_(memfd_create("stderr", MFD_CLOEXEC)) {
  for (const std::string& word : argv) name_ += (name_.empty() ? "" : " ") + word;
  fcntl(errors_.get(), F_SETFL, O_APPEND);
  Pipe input;
  Pipe output;
  pid_ = fork();
  if (pid_ < 0) throw std::runtime_error("cannot fork for " + name_);
  if (pid_ == 0) {
    setpgid(0, 0);
    dup2(input.reader.get(), STDIN_FILENO);
    dup2(output.writer.get(), STDOUT_FILENO);
    dup2(errors_.get(), STDERR_FILENO);
    become(argv, launch);
  }
  setpgid(pid_, pid_);
  handle_.reset(static_cast<int>(syscall(SYS_pidfd_open, pid_, 0)));
  input_ = std::move(input.writer);
  output_ = std::move(output.reader);
}

Child::~Child() {
  input_.reset();
  kill(-pid_, SIGTERM);
  kill(-pid_, SIGCONT);
  ends_within(patience() / 4);
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Child::signal(int number) const { kill(pid_, number); }

bool Child::ends_within(std::chrono::milliseconds limit) const {
  return readable_within(handle_.get(), limit);
}

void Child::give_up(const std::string& why) const {
  throw std::runtime_error(name_ + ": " + why + "\nstdout: " + unread_ + "\nstderr: " + errors());
}

void Child::write_line(const std::string& line) {
  if (!write_all(input_.get(), line + "\n")) give_up("does not read its input");
}

bool Child::read_more() {
  if (!readable_within(output_.get(), patience())) give_up("hangs");
  std::array<char, 65536> bytes{};
  const ssize_t size = read(output_.get(), bytes.data(), bytes.size());
  if (size > 0) unread_.append(bytes.data(), size);
  return size > 0;
}

std::string Child::read_line() {
  while (unread_.find('\n') == std::string::npos) {
    if (!read_more()) give_up("ended with status " + std::to_string(wait()) + " before it answered");
  }
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  return line;
}

std::string Child::errors() const { return contents("/proc/self/fd/" + std::to_string(errors_.get())); }

int Child::wait() const {
  siginfo_t end{};
  if (!ends_within(patience()) || waitid(P_PID, pid_, &end, WEXITED | WNOWAIT) != 0) give_up("does not end");
  return end.si_code == CLD_EXITED ? end.si_status : -end.si_status;
}

Outcome Child::finish() {
  input_.reset();
  while (read_more()) {
  }
  const int status = wait();
  return {status, std::exchange(unread_, {}), errors()};
}

Outcome run(const Args& argv, const Launch& launch) { return Child(argv, launch).finish(); }

std::string output_of(const Args& argv, const Launch& launch) {
  const Outcome outcome = run(argv, launch);
  if (outcome.status == 0) return outcome.out;
  std::string command;
  for (const std::string& word : argv) command += word + " ";
  throw std::runtime_error(command + "ended with status " + std::to_string(outcome.status) + ": " +
                           outcome.err);
}

Args with_private_mounts(const std::string& setup, const Args& argv) {
  return Args{"unshare", "-m", "--propagation", "private", "sh", "-ec", setup + "\nexec \"$@\"", "sh"} + argv;
}

Puppet::Puppet(const Args& argv, const Launch& launch) : Child(argv, launch), first_pid_(read_line()) {}

std::string Puppet::ask(const std::string& command) {
  write_line(command);
  return read_line();
}

void Puppet::tell(const std::string& command) {
  if (const std::string answer = ask(command); answer != "ok") {
    throw std::runtime_error("the puppet answered '" + command + "' with '" + answer + "'");
  }
}

}  // namespace allocprof::test
