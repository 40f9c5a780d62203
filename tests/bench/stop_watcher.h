// Measures how long a tracer holds a process, from /proc, so that the figure does not rest on the daemon's
// word.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <thread>
#include <vector>

namespace allocprof::test {

// Looks at the processes every half millisecond. A hold lasts from the last look before a process was seen in
// a ptrace stop to the first look that finds it without a tracer, since it may run the tracer's code in
// between. So a figure is too long by up to a millisecond, and a hold shorter than half of one may be missed.
class StopWatcher {
 public:
  explicit StopWatcher(const std::vector<pid_t>& processes);

  double longest_milliseconds() const { return longest_; }

 private:
  void watch(const std::stop_token& stop, const std::vector<pid_t>& processes);

  std::atomic<double> longest_ = 0;
  std::jthread thread_;
};

}  // namespace allocprof::test
