#include "tests/bench/stop_watcher.h"

#include <sched.h>

#include <map>

#include "base/clock.h"
#include "base/files.h"
#include "base/proc.h"

namespace allocprof::test {
namespace {

// `stat` is several times cheaper to read than `status`, which matters at this rate.
bool is_in_ptrace_stop(pid_t pid) {
  const auto stat = read_file(proc_path(pid, "stat"));
  return stat && stat->compare(stat->rfind(')'), 3, ") t") == 0;
}

bool has_tracer(pid_t pid) {
  const std::string tracer = status_field(pid, "TracerPid");
  return !tracer.empty() && tracer != "0";
}

}  // namespace

StopWatcher::StopWatcher(const std::vector<pid_t>& processes)
    : thread_([this, processes](const std::stop_token& stop) { watch(stop, processes); }) {}

void StopWatcher::watch(const std::stop_token& stop, const std::vector<pid_t>& processes) {
  // The load keeps every core busy. Where real-time priority is refused, looks come late and figures are
  // longer.
  const sched_param priority{.sched_priority = 1};
  sched_setscheduler(0, SCHED_FIFO, &priority);

  std::map<pid_t, uint64_t> held_since;
  for (uint64_t last_look = monotonic_nanos(); !stop.stop_requested();) {
    const uint64_t this_look = monotonic_nanos();
    for (const pid_t pid : processes) {
      if (!held_since.contains(pid) && !is_in_ptrace_stop(pid)) continue;
      const uint64_t since = held_since.try_emplace(pid, last_look).first->second;
      if (!has_tracer(pid)) held_since.erase(pid);
      longest_ = std::max(longest_.load(), static_cast<double>(monotonic_nanos() - since) / kMillisecond);
    }
    last_look = this_look;
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
}

}  // namespace allocprof::test
