#include "cli/private_daemon.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

#include "base/files.h"
#include "base/text.h"
#include "cli/notices.h"
#include "cli/text_line.h"
#include "proto/channel.h"

namespace allocprof::cli {
namespace {

// Loading the BPF programs takes about a second, and many times that in an emulator.
constexpr int kStartMilliseconds = 60'000;
// The daemon takes its probes out before it exits, and the kernel closes each one slowly.
constexpr int kStopMilliseconds = 30'000;
// A dying daemon closes its socket a moment before it can be reaped.
constexpr int kReapMilliseconds = 2000;

std::string daemon_program() {
  std::error_code error;
  const auto beside = std::filesystem::read_symlink("/proc/self/exe", error).replace_filename("allocprofd");
  return !error && ::access(beside.c_str(), X_OK) == 0 ? beside.string() : "allocprofd";
}

// The file's descriptor is above the standard streams, even if the caller has closed one of those.
Fd scratch_file() {
  const Fd file(::memfd_create("allocprofd-output", MFD_CLOEXEC));
  return Fd(::fcntl(file.get(), F_DUPFD_CLOEXEC, 3));
}

std::string contents_of(const Fd& file) {
  return read_file(fmt::format("/proc/self/fd/{}", file.get())).value_or("");
}

// If `output` is -1 the daemon's stdout is discarded. If `log` is -1 the daemon shares our stderr.
Result<pid_t> spawn_daemon(std::vector<std::string> arguments, int output, int log) {
  arguments.insert(arguments.begin(), daemon_program());
  const std::vector<char*> argv = exec_array(arguments);
  const pid_t parent = ::getpid();
  const pid_t pid = ::fork();
  if (pid < 0) return fail_errno("cannot start allocprofd");
  if (pid > 0) return pid;

  ::setsid();  // ^C must not reach the daemon, whose profile is still wanted.
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (::getppid() != parent) ::_exit(1);
  sigset_t none;
  sigemptyset(&none);
  ::signal(SIGTERM, SIG_DFL);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  const int null = ::open("/dev/null", O_RDWR);
  ::dup2(null, STDIN_FILENO);
  ::dup2(output < 0 ? null : output, STDOUT_FILENO);
  if (log >= 0) ::dup2(log, STDERR_FILENO);
  ::closefrom(3);  // Otherwise a reader of the user's pipes would wait for the daemon too.
  ::execvp(argv[0], argv.data());
  ::dprintf(STDERR_FILENO, "cannot run allocprofd: %s; install it beside allocprof or on PATH\n",
            std::strerror(errno));
  ::_exit(1);
}

// A daemon that fails says why in the last line of its log.
Error exit_error(std::string_view log, int wait_status) {
  if (WIFSIGNALED(wait_status)) {
    return {fmt::format("allocprofd died ({}); --log-level debug may show why",
                        ::strsignal(WTERMSIG(wait_status)))};
  }
  while (log.ends_with('\n')) log.remove_suffix(1);
  log.remove_prefix(log.rfind('\n') + 1);
  if (constexpr std::string_view kPrefix = "allocprofd: "; log.starts_with(kPrefix))
    log.remove_prefix(kPrefix.size());
  if (!log.empty()) return {std::string(log)};
  return {fmt::format("allocprofd exited with status {}; try 'allocprof doctor'", WEXITSTATUS(wait_status))};
}

Result<std::string> make_socket_folder() {
  const char* chosen = std::getenv("TMPDIR");
  for (const char* parent : {chosen ? chosen : "", "/tmp", "/run"}) {
    std::string folder = fmt::format("{}/allocprof-XXXXXX", parent);
    if (parent[0] == '/' && proto::socket_address(folder + "/sock") && ::mkdtemp(folder.data()))
      return folder;
  }
  return fail("cannot make a temporary folder; set TMPDIR to one that can be written");
}

}  // namespace

std::vector<char*> exec_array(const std::vector<std::string>& words) {
  std::vector<char*> array(words.size() + 1);
  std::ranges::transform(words, array.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  return array;
}

Result<std::unique_ptr<PrivateDaemon>> PrivateDaemon::start(std::vector<std::string> arguments,
                                                            const wire::CaptureSettings& capture,
                                                            Stderr use) {
  std::unique_ptr<PrivateDaemon> daemon(new PrivateDaemon);
  const auto folder = make_socket_folder();
  if (!folder) return fail(folder.error());
  daemon->folder_ = *folder;

  if (capture.exact()) arguments.emplace_back("--exact");  // The daemon sizes its ring by this.
  if (capture.has_fast() && !capture.fast()) arguments.emplace_back("--no-fast");
  const bool has_log_level = std::ranges::count(arguments, "--log-level") != 0;
  if (!has_log_level) arguments.insert(arguments.end(), {"--log-level", "warn"});
  if (!has_log_level || use == Stderr::kFullScreen) daemon->log_ = scratch_file();
  arguments.insert(arguments.begin(), {"--socket", daemon->socket(), "--private"});
  const auto pid = spawn_daemon(std::move(arguments), -1, daemon->log_.get());
  if (!pid) return fail(pid.error());
  daemon->pid_ = *pid;

  for (int waited = 0; waited < kStartMilliseconds; ++waited) {
    if (proto::connect_socket(daemon->socket())) return daemon;
    if (daemon->ends_within(1)) return fail(daemon->cause_of_exit());
  }
  return fail("allocprofd did not start within a minute; try 'allocprof doctor'");
}

PrivateDaemon::~PrivateDaemon() {
  if (pid_ > 0) ::kill(pid_, SIGTERM);
  if (!ends_within(kStopMilliseconds)) {
    ::kill(pid_, SIGKILL);
    ends_within(kReapMilliseconds);
  }
  if (folder_.empty()) return;
  ::unlink(socket().c_str());
  ::rmdir(folder_.c_str());
}

bool PrivateDaemon::ends_within(int milliseconds) {
  for (; pid_ > 0 && milliseconds > 0; --milliseconds) {
    if (::waitpid(pid_, &wait_status_, WNOHANG) != 0) {
      pid_ = 0;
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  return pid_ == 0;
}

void PrivateDaemon::was_reaped(int wait_status) {
  pid_ = 0;
  wait_status_ = wait_status;
}

Error PrivateDaemon::explain(const Error& error) {
  return ends_within(error.code == ENOTCONN ? kReapMilliseconds : 1) ? cause_of_exit() : error;
}

Error PrivateDaemon::cause_of_exit() const { return exit_error(log_ ? contents_of(log_) : "", wait_status_); }

std::vector<std::string> PrivateDaemon::read_log(size_t& position) const {
  std::vector<std::string> lines;
  struct stat file{};
  if (!log_ || ::fstat(log_.get(), &file) != 0 || static_cast<size_t>(file.st_size) <= position) return lines;
  // The descriptor's own offset is the daemon's too, so it must not move.
  std::string text(file.st_size - position, '\0');
  text.resize(
      std::max<ssize_t>(::pread(log_.get(), text.data(), text.size(), static_cast<off_t>(position)), 0));
  size_t start = 0;
  for (size_t end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1)
    lines.push_back(printable(std::string_view(text).substr(start, end - start)));
  position += start;
  return lines;
}

void PrivateDaemon::relay_log() {
  for (const std::string& line : read_log(relayed_bytes_)) {
    if (relayed_kinds_.insert(kind_of_notice(line)).second) print_quietly({TextLine(line)});
  }
}

Result<std::string> daemon_output(const std::vector<std::string>& arguments) {
  const Fd output = scratch_file();
  const Fd log = scratch_file();
  const auto pid = spawn_daemon(arguments, output.get(), log.get());
  if (!pid) return fail(pid.error());
  int wait_status = 0;
  while (::waitpid(*pid, &wait_status, 0) < 0 && errno == EINTR) {
  }
  std::string printed = contents_of(output);
  if (printed.empty() || WIFSIGNALED(wait_status)) return fail(exit_error(contents_of(log), wait_status));
  return printed;
}

}  // namespace allocprof::cli
