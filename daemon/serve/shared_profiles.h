// Lets any number of HTTP clients cost the recorder a bounded share of its time. Clients that ask while a
// profile is being built all get the next one, which covers every process that they asked about, and the
// builder rests between profiles.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>

#include "daemon/serve/backend.h"

namespace allocprof::serve {

class SharedProfiles {
 public:
  using Shared = Result<std::shared_ptr<const profile::Profile>>;

  explicit SharedProfiles(Backend& backend) : backend_(backend) {}

  // Returns a profile that was begun after this call, and has at least `selection`.
  Shared fresh(const wire::Selection& selection, bool with_peaks = false);

 private:
  using Clock = std::chrono::steady_clock;
  // The callers that will get one profile. It is freed when the last of them lets go.
  struct Batch {
    profile::ImageFilter images;
    bool with_peaks = false;
    std::optional<Shared> profile;
  };

  std::shared_ptr<Batch> join(const wire::Selection& selection, bool with_peaks);
  void close(const std::shared_ptr<Batch>& batch);

  Backend& backend_;
  std::mutex open_mutex_;
  std::shared_ptr<Batch> open_;  // The batch that new callers join; null if none waits.
  std::mutex build_mutex_;
  Clock::time_point rested_;
};

}  // namespace allocprof::serve
