// Runs slow clean-up off the event thread. Closing a probe waits for the kernel's readers, tens of
// milliseconds each, and those waits can overlap.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

namespace allocprof::capture {

class Background {
 public:
  Background() = default;
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background();  // Finishes every job.

  void run(std::function<void()> job);
  void wait_for_earlier_jobs();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<uint64_t, std::function<void()>>> jobs_;
  uint64_t last_job_ = 0;
  std::set<uint64_t> unfinished_;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace allocprof::capture
