#include "daemon/serve/shared_profiles.h"

#include <algorithm>
#include <thread>

namespace allocprof::serve {

std::shared_ptr<SharedProfiles::Batch> SharedProfiles::join(const wire::Selection& selection,
                                                            bool with_peaks) {
  const std::lock_guard lock(open_mutex_);
  if (!open_) open_ = std::make_shared<Batch>();
  open_->images.add(selection);
  open_->with_peaks |= with_peaks;
  return open_;
}

void SharedProfiles::close(const std::shared_ptr<Batch>& batch) {
  const std::lock_guard lock(open_mutex_);
  if (open_ == batch) open_ = nullptr;
}

SharedProfiles::Shared SharedProfiles::fresh(const wire::Selection& selection, bool with_peaks) {
  // Resting three times as long as it worked holds the builder to a quarter of a core. The longest rest keeps
  // a scrape well within Prometheus's default timeout of 10 s.
  constexpr int kRestFactor = 3;
  constexpr Clock::duration kShortestRest = std::chrono::milliseconds(50);
  constexpr Clock::duration kLongestRest = std::chrono::seconds(2);
  const std::shared_ptr<Batch> batch = join(selection, with_peaks);
  const std::lock_guard lock(build_mutex_);
  if (batch->profile) return *batch->profile;

  std::this_thread::sleep_until(rested_);
  close(batch);
  const auto begun = Clock::now();
  const Shared built =
      backend_.profile({.peaks = batch->with_peaks, .lifetimes = false, .images = batch->images})
          .map([](profile::Profile&& profile) {
            return std::make_shared<const profile::Profile>(std::move(profile));
          });
  const auto done = Clock::now();
  rested_ = done + std::clamp(kRestFactor * (done - begun), kShortestRest, kLongestRest);
  return batch->profile.emplace(built);
}

}  // namespace allocprof::serve
