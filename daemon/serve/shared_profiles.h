// Lets any number of HTTP clients cost the recorder a bounded share of its time.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

#include "daemon/serve/backend.h"

namespace allocprof::serve {

class SharedProfiles {
 public:
  using Shared = Result<std::shared_ptr<const profile::Profile>>;

  explicit SharedProfiles(Backend& backend) : backend_(backend) {}

  // A profile begun after this call. Callers who wait together get the same one.
  Shared fresh();

 private:
  using Clock = std::chrono::steady_clock;

  Backend& backend_;
  std::atomic<int> callers_ = 0;
  std::mutex mutex_;
  Shared latest_;  // Kept only while somebody waits.
  Clock::time_point begun_;
  Clock::time_point rested_;
};

}  // namespace allocprof::serve
