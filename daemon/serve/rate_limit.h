// A bucket of requests that refills with time. Any thread may call.
#pragma once

#include <algorithm>
#include <chrono>
#include <mutex>
#include <utility>

namespace allocprof::serve {

class RateLimit {
 public:
  static constexpr double kPerSecond = 200;
  static constexpr double kBurst = 1000;

  bool allow() {
    const std::scoped_lock lock(mutex_);
    if (refill() < 1) return false;
    tokens_ -= 1;
    return true;
  }

  // Work costs what flows in meanwhile, so those who share a bucket get one core between them.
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
