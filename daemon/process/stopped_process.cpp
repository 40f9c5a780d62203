#include "daemon/inject/stopped_process.h"

#include <fmt/format.h>
#include <linux/io_uring.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <filesystem>
#include <set>
#include <sstream>

#include "base/files.h"
#include "base/proc.h"

namespace allocprof::inject {
namespace {

constexpr auto kLongestWaitToStop = std::chrono::milliseconds(200);

// False if the thread has ended.
Result<bool> seize(pid_t thread) {
  if (ptrace(PTRACE_SEIZE, thread, 0L, long{PTRACE_O_TRACESYSGOOD}) == 0) {
    ptrace(PTRACE_INTERRUPT, thread, 0L, 0L);
    return true;
  }
  const int error = errno;
  const std::string state = status_field(thread, "State");
  if (error == ESRCH || state.empty() || state[0] == 'Z' || state[0] == 'X') return false;
  if (const std::string tracer = status_field(thread, "TracerPid"); !tracer.empty() && tracer != "0") {
    return fail("it is being traced by process " + tracer, EBUSY);
  }
  return fail_errno("ptrace was refused", error);
}

Result<bool> wait_until_interrupted(pid_t thread, std::chrono::steady_clock::time_point deadline) {
  for (;;) {
    const auto stop = wait_for_stop(thread, deadline);
    if (!stop) return fail(stop.error());
    if (stop->kind != TraceStop::Kind::kSignal) return stop->kind != TraceStop::Kind::kEnded;
    ptrace(PTRACE_INTERRUPT, thread, 0L, 0L);
    ptrace(PTRACE_CONT, thread, 0L, long{stop->signal});
  }
}

// A few calls fail with EINTR after any stop. Those without a time limit can simply be made again.
void restart_endless_wait(StoppedThread& thread) {
  constexpr int64_t kRestartUnlessHandled = -514;  // The kernel's ERESTARTNOHAND.
  user_regs_struct& registers = thread.registers;
  const uint64_t call = registers.orig_rax;
  const bool is_endless =
      ((call == SYS_epoll_wait || call == SYS_epoll_pwait) && static_cast<int>(registers.r10) < 0) ||
      ((call == SYS_epoll_pwait2 || call == SYS_semtimedop) && registers.r10 == 0) ||
      (call == SYS_rt_sigtimedwait && registers.rdx == 0) || call == SYS_semop ||
      ((call == SYS_io_getevents || call == SYS_io_pgetevents) && registers.r8 == 0) ||
      (call == SYS_io_uring_enter && (registers.r10 & IORING_ENTER_EXT_ARG) == 0);
  if (!is_endless || static_cast<int64_t>(registers.rax) != -EINTR) return;
  registers.rax = kRestartUnlessHandled;
  ptrace(PTRACE_SETREGS, thread.id, 0L, &registers);
}

// A call that has moved some of its bytes returns their count after any stop, which few programs expect.
bool is_in_transfer(Pid thread) {
  std::istringstream fields(read_file(proc_path(thread, "syscall")).value_or(""));
  long call = -1;
  std::array<uint64_t, 4> arguments{};
  if (!(fields >> call)) return false;  // It says "running".
  for (uint64_t& argument : arguments) fields >> std::hex >> argument;
  if (call == SYS_recvfrom) return (arguments[3] & MSG_WAITALL) != 0;
  if (call == SYS_recvmsg) return (arguments[2] & MSG_WAITALL) != 0;
  if (call != SYS_write && call != SYS_writev && call != SYS_sendto && call != SYS_sendmsg) return false;
  // Writes to files are not interrupted, and a small one to a pipe is all or nothing.
  std::error_code ignored;
  const std::string file = std::filesystem::read_symlink(
      proc_path(thread, fmt::format("fd/{}", static_cast<int>(arguments[0]))), ignored);
  if (file.starts_with("pipe:") && call == SYS_write && arguments[2] <= PIPE_BUF) return false;
  return status_field(thread, "State").starts_with('S');
}

}  // namespace

Result<> StoppedProcess::stop() {
  if (std::ranges::any_of(list_threads(pid_), is_in_transfer))
    return fail("stopping it would cut short a write or a receive that it is waiting in", EAGAIN);
  const auto deadline = std::chrono::steady_clock::now() + kLongestWaitToStop;
  std::set<pid_t> seen;
  // A thread that is still running may start another.
  for (bool found_new = true; found_new;) {
    found_new = false;
    std::vector<pid_t> stopping;
    for (const Pid listed : list_threads(pid_)) {
      const auto thread = static_cast<pid_t>(listed);
      if (!seen.insert(thread).second) continue;
      found_new = true;
      const auto seized = seize(thread);
      if (!seized) return fail(seized.error());
      if (*seized) stopping.push_back(thread);
    }
    for (const pid_t id : stopping) {
      const auto stopped = wait_until_interrupted(id, deadline);
      if (!stopped) return fail(stopped.error());
      StoppedThread thread{id};
      if (!*stopped || ptrace(PTRACE_GETREGS, id, 0L, &thread.registers) != 0) continue;
      restart_endless_wait(thread);
      threads_.push_back(thread);
    }
  }
  if (threads_.empty()) return fail("the process has ended", ESRCH);
  return {};
}

StoppedProcess::~StoppedProcess() {
  for (const StoppedThread& thread : threads_) ptrace(PTRACE_DETACH, thread.id, 0L, 0L);
}

Result<> StoppedProcess::write_word(uint64_t address, uint64_t value) const {
  if (ptrace(PTRACE_POKEDATA, threads_.front().id, address, value) != 0)
    return fail_errno("cannot write to the process");
  return {};
}

Result<TraceStop> wait_for_stop(pid_t thread, std::chrono::steady_clock::time_point deadline) {
  sigset_t child_signal;
  sigemptyset(&child_signal);
  sigaddset(&child_signal, SIGCHLD);
  for (;;) {
    siginfo_t info{};
    if (waitid(P_PID, thread, &info, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL) != 0)
      return TraceStop{};
    if (info.si_pid != 0 && info.si_code != CLD_TRAPPED) {
      waitid(P_PID, thread, &info, WEXITED | WNOHANG | __WALL);
      return TraceStop{};
    }
    if (info.si_pid != 0) {
      if (info.si_status >> 8 == PTRACE_EVENT_STOP) return TraceStop{TraceStop::Kind::kInterrupted};
      if (info.si_status == (SIGTRAP | 0x80)) return TraceStop{TraceStop::Kind::kSystemCall};
      return TraceStop{TraceStop::Kind::kSignal, info.si_status};
    }
    if (std::chrono::steady_clock::now() > deadline) {
      return fail(fmt::format("thread {} does not respond: it is frozen or waits in the kernel", thread),
                  EAGAIN);
    }
    const timespec slice{0, 1'000'000};
    sigtimedwait(&child_signal, nullptr, &slice);
  }
}

}  // namespace allocprof::inject
