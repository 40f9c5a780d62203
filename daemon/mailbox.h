// Lets other threads run a job on the event thread, which owns all of the recorder's state.
#pragma once

#include <sys/eventfd.h>

#include <functional>
#include <future>
#include <mutex>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "daemon/serve/work_clock.h"

namespace allocprof {

class Mailbox {
 public:
  int descriptor() const { return bell_.get(); }
  void ring() const { eventfd_write(bell_.get(), 1); }

  // Waits for the answer. `job` returns a Result, and its time goes on the caller's WorkClock.
  template <class Job>
  std::invoke_result_t<Job> call(Job job) {
    uint64_t spent = 0;
    std::packaged_task<std::invoke_result_t<Job>()> task([&] {
      const uint64_t start = serve::WorkClock::nanos();
      auto result = job();
      spent = serve::WorkClock::nanos() - start;
      return result;
    });
    auto answer = task.get_future();
    {
      const std::lock_guard lock(mutex_);
      if (is_closed_) return fail("the daemon is shutting down");
      jobs_.emplace_back(std::move(task));
    }
    ring();
    answer.wait();
    serve::WorkClock::add_delegated(spent);
    return answer.get();
  }

  // For the event thread.
  void run_jobs(bool then_close = false) {
    eventfd_t rings = 0;
    eventfd_read(bell_.get(), &rings);
    std::vector<std::packaged_task<void()>> jobs;
    {
      const std::lock_guard lock(mutex_);
      jobs.swap(jobs_);
      is_closed_ |= then_close;
    }
    for (auto& job : jobs) job();
  }

 private:
  Fd bell_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::mutex mutex_;
  std::vector<std::packaged_task<void()>> jobs_;
  bool is_closed_ = false;
};

}  // namespace allocprof
