#include "daemon/serve/shared_profiles.h"

#include <algorithm>
#include <thread>

namespace allocprof::serve {

SharedProfiles::Shared SharedProfiles::fresh() {
  constexpr Clock::duration kShortestRest = std::chrono::milliseconds(50);
  constexpr Clock::duration kLongestRest = std::chrono::seconds(2);
  ++callers_;
  const auto asked = Clock::now();
  const std::lock_guard lock(mutex_);
  if (begun_ <= asked) {
    std::this_thread::sleep_until(rested_);
    const auto begun = Clock::now();
    latest_ = backend_.profile().map([](profile::Profile&& profile) {
      return std::make_shared<const profile::Profile>(std::move(profile));
    });
    const auto done = Clock::now();
    begun_ = begun;
    rested_ = done + std::clamp(3 * (done - begun), kShortestRest, kLongestRest);
  }
  return --callers_ == 0 ? std::exchange(latest_, {}) : latest_;
}

}  // namespace allocprof::serve
