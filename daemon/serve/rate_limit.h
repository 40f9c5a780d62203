// A token bucket that limits how many requests a user sends, and how much processor time they take. The
// socket is open to every user, and a query must not starve the recorder. Any thread may call it.
#pragma once

#include <algorithm>
#include <chrono>
#include <mutex>
#include <utility>

namespace allocprof::serve {

class RateLimit {
 public:
  // Far more than `top` needs, and enough for a script that asks about each of a thousand processes.
  static constexpr double kPerSecond = 200;
  static constexpr double kBurst = 1000;

  bool allow() {
    const std::scoped_lock lock(mutex_);
    if (refill() < 1) return false;
    tokens_ -= 1;
    return true;
  }

  // A second of work costs a second's tokens, so those who share a bucket get one core between them.
  void charge(double processor_seconds) {
    const std::scoped_lock lock(mutex_);
    tokens_ -= processor_seconds * kPerSecond;
  }

  bool is_full() {
    const std::scoped_lock lock(mutex_);
    return refill() >= kBurst;
  }

 private:
  double refill() {
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double> passed = now - std::exchange(last_, now);
    return tokens_ = std::min(kBurst, tokens_ + passed.count() * kPerSecond);
  }

  std::mutex mutex_;
  double tokens_ = kBurst;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

}  // namespace allocprof::serve
