#include "daemon/process/thread_wait.h"

#include <sched.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <string>

#include "base/clock.h"
#include "base/files.h"
#include "base/proc.h"

namespace allocprof::process {
namespace {

// /proc/TID/stat would add up the whole process.
std::string read_thread_file(pid_t thread, const char* name) {
  return read_file(proc_path(thread, "task/" + std::to_string(thread) + "/" + name)).value_or("");
}

std::optional<uint64_t> measure_clock_offset(int processor) {
  cpu_set_t before;
  cpu_set_t there{};
  if (processor < 0 || processor >= CPU_SETSIZE) return {};
  CPU_SET(processor, &there);
  if (sched_getaffinity(0, sizeof before, &before) != 0 || sched_setaffinity(0, sizeof there, &there) != 0)
    return {};
  clock_nanos(CLOCK_THREAD_CPUTIME_ID);  // This makes the scheduler bring its record up to date.
  const auto run = read_last_run(gettid());
  const uint64_t now = monotonic_nanos();
  sched_setaffinity(0, sizeof before, &before);
  return run ? std::optional(now - run->end) : std::nullopt;
}

}  // namespace

std::optional<ThreadWait> read_wait(pid_t thread) {
  constexpr int kFieldsToProcessor = 36;  // From the state, in proc_pid_stat(5).
  const std::string call = read_thread_file(thread, "syscall");
  char* next = nullptr;
  ThreadWait wait{.call = std::strtoll(call.c_str(), &next, 10)};
  if (next == call.c_str()) return {};  // It says "running".
  if (wait.call >= 0) {
    for (uint64_t& argument : wait.arguments) argument = std::strtoull(next, &next, 16);
  }
  wait.instruction = std::strtoull(call.c_str() + call.rfind(' ') + 1, nullptr, 16);

  const std::string stat = read_thread_file(thread, "stat");
  size_t at = stat.rfind(") ");
  if (at == std::string::npos) return {};
  wait.is_uninterruptible = stat[at + 2] == 'D';
  for (int field = 0; field <= kFieldsToProcessor && at != std::string::npos; ++field)
    at = stat.find(' ', at + 1);
  wait.processor = at == std::string::npos ? -1 : static_cast<int>(std::strtol(&stat[at], nullptr, 10));
  return wait;
}

std::optional<LastRun> read_last_run(pid_t thread) {
  const std::string text = read_thread_file(thread, "sched");
  // The first line has the thread's name, which could imitate a field.
  const size_t start = text.rfind("\nse.exec_start "), switches = text.rfind("\nnr_voluntary_switches ");
  LastRun run;
  uint64_t millis = 0;
  if (start == std::string::npos || switches == std::string::npos ||
      std::sscanf(&text[start], "%*s : %" SCNu64 ".%" SCNu64, &millis, &run.end) != 2 ||
      std::sscanf(&text[switches], "%*s : %" SCNu64, &run.sleeps) != 1) {
    return {};
  }
  run.end += millis * kMillisecond;
  return run.end != 0 ? std::optional(run) : std::nullopt;
}

std::optional<uint64_t> SchedulerClocks::to_monotonic(int processor, uint64_t nanos) {
  const auto [entry, is_new] = offsets_.try_emplace(processor);
  std::optional<uint64_t>& offset = entry->second;
  if (is_new) offset = measure_clock_offset(processor);
  return offset ? std::optional(nanos + *offset) : std::nullopt;
}

}  // namespace allocprof::process
