// Runs slow jobs off the event thread, which must keep reading the ring. Closing a probe, for one, waits tens
// of milliseconds for the kernel's readers.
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
  // With one worker, jobs run in order. Eight is enough to overlap the waits of one detach.
  explicit Background(size_t max_workers = 8) : max_workers_(max_workers) {}
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background();  // Finishes every job.

  void run(std::function<void()> job);
  void wait_for_earlier_jobs();

 private:
  void work();

  size_t max_workers_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<uint64_t, std::function<void()>>> jobs_;
  uint64_t last_job_ = 0;
  std::set<uint64_t> unfinished_;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace allocprof::capture
