#include "daemon/capture/background.h"

namespace allocprof::capture {

Background::~Background() {
  wait_for_earlier_jobs();
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void Background::run(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  jobs_.emplace_back(++last_job_, std::move(job));
  unfinished_.insert(last_job_);
  if (unfinished_.size() > workers_.size() && workers_.size() < max_workers_)
    workers_.emplace_back([this] { work(); });
  changed_.notify_all();
}

void Background::wait_for_earlier_jobs() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock,
                [this, last = last_job_] { return unfinished_.empty() || *unfinished_.begin() > last; });
}

void Background::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return stopping_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    auto [number, job] = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
    job = nullptr;  // What it holds may be the slow part.
    lock.lock();
    unfinished_.erase(number);
    changed_.notify_all();
  }
}

}  // namespace allocprof::capture
