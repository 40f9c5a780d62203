// Lets any thread run a job on the event thread, which owns all of the recorder's state. Before a job runs,
// the ring is read up to the moment when the job was posted, or later. That is the only way in which anything
// waits for the ring.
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
  struct Job {
    std::function<void()> run;
    std::function<bool()> is_ready;  // If set, the job waits until this is true on the event thread.
  };

  int descriptor() const { return bell_.get(); }
  void ring() const { eventfd_write(bell_.get(), 1); }

  // Once the mailbox is closed, the job is dropped.
  void post(std::function<void()> run, std::function<bool()> is_ready = {}) {
    {
      const std::lock_guard lock(mutex_);
      if (!is_closed_) jobs_.push_back({std::move(run), std::move(is_ready)});
    }
    ring();
  }

  // Waits for the answer. `job` returns a Result, and its time goes on the caller's WorkClock.
  template <class Call, class Answer = std::invoke_result_t<Call>>
  Answer call(Call job, std::function<bool()> is_ready = {}) {
    std::optional<Answer> answer;
    uint64_t spent = 0;
    auto ended = std::make_shared<std::promise<void>>();
    const std::future<void> end = ended->get_future();
    // The future is ready when the job lets go of the promise, whether it has run or was dropped.
    post(
        [&, held = std::move(ended)] {
          const uint64_t start = serve::WorkClock::nanos();
          answer.emplace(job());
          spent = serve::WorkClock::nanos() - start;
        },
        std::move(is_ready));
    end.wait();
    serve::WorkClock::add_delegated(spent);
    if (!answer) return fail("the daemon is shutting down");
    return std::move(*answer);
  }

  // For the event thread.
  std::vector<Job> take(bool then_close = false) {
    eventfd_t rings = 0;
    eventfd_read(bell_.get(), &rings);
    const std::lock_guard lock(mutex_);
    is_closed_ |= then_close;
    return std::exchange(jobs_, {});
  }

 private:
  Fd bell_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::mutex mutex_;
  std::vector<Job> jobs_;
  bool is_closed_ = false;
};

}  // namespace allocprof
