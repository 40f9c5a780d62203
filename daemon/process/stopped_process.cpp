#include "daemon/process/stopped_process.h"

#include <fmt/format.h>
#include <sched.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <set>

#include "base/clock.h"
#include "base/proc.h"

namespace allocprof::process {
namespace {

using TraceClock = StoppedProcess::Clock;

// The rest of the allowance is for the work, and for letting the threads go.
constexpr double kShareForStopping = 0.55;
// A wait that is younger is made again in full, and so ends late by less than this. Only for an older one is
// it all but certain that the thread does not begin another in the microseconds before it is interrupted.
constexpr uint64_t kLongWaitNanos = 50 * kMillisecond;

// Kills this process unless it is destroyed in time.
class Watchdog {
 public:
  explicit Watchdog(TraceClock::duration limit) {
    const auto nanos = static_cast<uint64_t>(std::chrono::nanoseconds(limit).count());
    const itimerspec once{
        .it_value = {static_cast<time_t>(nanos / kSecond), static_cast<long>(nanos % kSecond)}};
    is_set_ = timer_create(CLOCK_MONOTONIC, nullptr, &timer_) == 0;
    if (is_set_) timer_settime(timer_, 0, &once, nullptr);
  }
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog() {
    if (is_set_) timer_delete(timer_);
  }

 private:
  timer_t timer_{};
  bool is_set_ = false;
};

// The process waits whenever we do. Before and after the pause, we must not take its processor instead.
void set_urgent(bool is_urgent) {
  const sched_param priority{is_urgent ? 1 : 0};
  sched_setscheduler(0, is_urgent ? SCHED_FIFO : SCHED_OTHER, &priority);
  setpriority(PRIO_PROCESS, 0, is_urgent ? -20 : 0);  // For where real-time scheduling is not allowed.
}

// False if the thread has ended. The thread runs on.
Result<bool> seize(pid_t thread, bool is_second_try = false) {
  if (ptrace(PTRACE_SEIZE, thread, 0L, long{PTRACE_O_TRACESYSGOOD}) == 0) return true;
  const int error = errno;
  const std::string state = status_field(thread, "State");
  if (error == ESRCH || state.empty() || state[0] == 'Z' || state[0] == 'X') return false;
  if (const std::string tracer = status_field(thread, "TracerPid"); !tracer.empty() && tracer != "0") {
    // An exec has given the main thread's id to a thread that we hold already.
    if (tracer == std::to_string(getpid())) return fail("it is starting another program", EAGAIN);
    return fail("it is being traced by process " + tracer, EBUSY);
  }
  // The refusal may have been for a main thread that an exec has since replaced.
  if (!is_second_try) return seize(thread, true);
  return fail_errno("ptrace was refused", error);
}

// Whether the call may copy or change the address space, or start a thread, while the others are stopped.
bool changes_process(int64_t call) {
  constexpr int64_t kCalls[] = {SYS_clone,    SYS_clone3, SYS_fork,   SYS_vfork,  SYS_execve,
                                SYS_execveat, SYS_mmap,   SYS_munmap, SYS_mremap, SYS_mprotect};
  return std::ranges::count(kCalls, call) != 0;
}

// An interrupted thread that is blocked in the kernel, as on a disk, is as good as stopped.
bool is_blocked_harmlessly(pid_t thread) {
  const auto wait = read_wait(thread);
  return wait && wait->is_uninterruptible && wait->call >= 0 && !changes_process(wait->call);
}

Failure slow_to_stop(pid_t thread) {
  return fail(fmt::format("thread {} does not respond: it is frozen, or busy in the kernel", thread), EAGAIN);
}

void wait_for_child_signal() {
  sigset_t child_signal;
  sigemptyset(&child_signal);
  sigaddset(&child_signal, SIGCHLD);
  const timespec slice{0, kMillisecond / 2};  // Deadlines are checked this often.
  sigtimedwait(&child_signal, nullptr, &slice);
}

}  // namespace

Result<std::vector<StoppedProcess::Tracee>> StoppedProcess::inspect_threads() const {
  std::vector<Tracee> tracees;
  SchedulerClocks clocks;
  for (const Pid listed : list_threads(pid_)) {
    Tracee& tracee = tracees.emplace_back(Tracee{static_cast<pid_t>(listed)});
    const auto wait = read_wait(tracee.id);
    if (!wait) continue;
    if (wait->is_uninterruptible && changes_process(wait->call)) return slow_to_stop(tracee.id);
    if (repair_.would_cut_short(tracee.id, *wait))
      return fail("stopping it would cut short a write or a receive that it is waiting in", EAGAIN);
    const bool would_restart = repair_.would_restart_limit(tracee.id, *wait);
    if (!would_restart && !repair_.has_time_limit(*wait)) continue;
    const auto run = read_last_run(tracee.id);
    const auto since = run ? clocks.to_monotonic(wait->processor, run->end) : std::nullopt;
    if (!run || !since || *since + kLongWaitNanos > monotonic_nanos()) continue;
    if (would_restart)
      return fail("stopping it would restart the time limit of a call that it has long waited in", EAGAIN);
    // It may have woken, and gone to sleep on another processor, between the two reads.
    const auto again = read_wait(tracee.id);
    if (again && again->processor == wait->processor) tracee.long_wait = LongWait{*wait, *run, *since};
  }
  return tracees;
}

Result<> StoppedProcess::stop() {
  auto tracees = inspect_threads();
  if (!tracees) return fail(tracees.error());
  set_urgent(true);
  start_ = Clock::now();
  std::set<pid_t> seen;
  while (!tracees->empty()) {
    for (const Tracee& tracee : *tracees) seen.insert(tracee.id);
    if (auto stopped = interrupt(*tracees).and_then([&] { return wait_for_threads(); }); !stopped)
      return stopped;
    // A thread that was still running may have started another.
    tracees->clear();
    for (const Pid listed : list_threads(pid_)) {
      if (!seen.contains(static_cast<pid_t>(listed))) tracees->push_back({static_cast<pid_t>(listed)});
    }
  }
  if (threads_.empty()) return stopping_.empty() ? fail("the process has ended", ESRCH) : slow_to_stop(pid_);
  is_still_ = true;
  return {};
}

Result<> StoppedProcess::interrupt(const std::vector<Tracee>& tracees) {
  {
    // An exec waits for us to reap the threads that it kills, while it holds a lock that seizing needs. All
    // are seized before any is interrupted, so that our death leaves no call unrepaired.
    const Watchdog watchdog(allowance_ * 3 / 4);
    for (const Tracee& tracee : tracees) {
      const auto is_alive = seize(tracee.id);
      if (!is_alive) return fail(is_alive.error());
      if (*is_alive) stopping_.push_back(tracee);
      if (Clock::now() > deadline(kShareForStopping))
        return fail("its threads take too long to stop", EAGAIN);
    }
  }
  for (Tracee& tracee : stopping_) {
    if (tracee.is_interrupted) continue;
    if (Clock::now() > deadline(kShareForStopping)) return fail("its threads take too long to stop", EAGAIN);
    if (tracee.long_wait && read_last_run(tracee.id) != tracee.long_wait->run) tracee.long_wait.reset();
    ptrace(PTRACE_INTERRUPT, tracee.id, 0L, 0L);
    tracee.is_interrupted = true;
  }
  return {};
}

// One at a time, because looking at every thread after each stop would be quadratic.
Result<> StoppedProcess::wait_for_threads() {
  std::vector<Tracee> blocked;
  Result<> result;
  for (Tracee& tracee : stopping_) {
    for (bool has_waited = false; !collect_stop(tracee); has_waited = true) {
      const bool is_harmless = result && has_waited && is_blocked_harmlessly(tracee.id);
      if (result && !is_harmless && Clock::now() > deadline(kShareForStopping))
        result = slow_to_stop(tracee.id);
      if (is_harmless || !result) {
        blocked.push_back(tracee);
        break;
      }
      wait_for_child_signal();
    }
  }
  stopping_ = std::move(blocked);
  return result;
}

void StoppedProcess::collect_stops() {
  std::vector<Tracee> waiting;
  for (Tracee& tracee : stopping_) {
    if (!collect_stop(tracee)) waiting.push_back(tracee);
  }
  stopping_ = std::move(waiting);
}

// Whether the thread has stopped or ended.
bool StoppedProcess::collect_stop(Tracee& tracee) {
  const auto stop = wait_for_stop(tracee.id, {});
  if (!stop) return false;
  if (stop->kind == TraceStop::Kind::kSignal) {
    ptrace(PTRACE_INTERRUPT, tracee.id, 0L, 0L);
    ptrace(PTRACE_CONT, tracee.id, 0L, long{stop->signal});
    tracee.is_interrupted = true;
    return false;
  }
  StoppedThread thread{tracee.id};
  if (stop->kind == TraceStop::Kind::kEnded || ptrace(PTRACE_GETREGS, tracee.id, 0L, &thread.registers) != 0)
    return true;
  uint64_t waited = 0;
  if (tracee.long_wait) {
    // It is the same call only if the stop is the one time that the thread has slept since.
    const auto& [wait, before, since] = *tracee.long_wait;
    const user_regs_struct& r = thread.registers;
    const auto run = read_last_run(tracee.id);
    const bool is_same = run && run->sleeps == before.sleeps + 1 &&
                         static_cast<int64_t>(r.orig_rax) == wait.call &&
                         wait.arguments == std::array<uint64_t, 6>{r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9};
    if (is_same) waited = monotonic_nanos() - since;
  }
  repair_.repair(thread, waited);
  threads_.push_back(thread);
  return true;
}

void StoppedProcess::release(size_t kept) {
  is_still_ = false;
  for (; threads_.size() > kept; threads_.pop_back()) ptrace(PTRACE_DETACH, threads_.back().id, 0L, 0L);
}

void StoppedProcess::release_all_but_first() { release(1); }

StoppedProcess::~StoppedProcess() {
  // Long enough for a thread of a throttled cgroup to get its turn. One that is blocked in the kernel may
  // stay so for ever, and was not woken from any call, so it gets a hundredth.
  constexpr auto kLongestLinger = std::chrono::milliseconds(2000);
  if (start_ == Clock::time_point()) return;
  collect_stops();
  release(0);
  const auto released = Clock::now();
  pause_ = released - start_;
  const auto is_awaited = [&](const Tracee& tracee) {
    const auto lingered = Clock::now() - released;
    return tracee.is_interrupted && lingered < kLongestLinger &&
           (lingered < kLongestLinger / 100 || !is_blocked_harmlessly(tracee.id));
  };
  while (std::ranges::any_of(stopping_, is_awaited)) {
    wait_for_child_signal();
    collect_stops();
    release(0);
  }
  set_urgent(false);
}

Result<> StoppedProcess::write_word(uint64_t address, uint64_t value) const {
  if (ptrace(PTRACE_POKEDATA, threads_.front().id, address, value) != 0)
    return fail_errno("cannot write to the process");
  return {};
}

Result<> StoppedProcess::write_words(uint64_t address, std::string_view bytes) const {
  for (size_t at = 0; at + sizeof(uint64_t) <= bytes.size(); at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[at], sizeof word);
    if (auto written = write_word(address + at, word); !written) return written;
  }
  return {};
}

std::optional<TraceStop> wait_for_stop(pid_t thread, TraceClock::time_point deadline) {
  for (;; wait_for_child_signal()) {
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
    if (TraceClock::now() > deadline) return {};
  }
}

}  // namespace allocprof::process
