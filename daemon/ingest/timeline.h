// Live bytes and RSS over the whole capture, in bounded space: when it fills, points merge in pairs.
#pragma once

#include <vector>

#include "profile/model/profile.h"

namespace allocprof {

class Timeline {
 public:
  // Reading RSS costs a little for each process, so many of them make points rarer.
  bool is_due(uint64_t now, size_t processes) const;
  void add(uint64_t now, double live_bytes, const std::vector<uint32_t>& pids);
  const std::vector<profile::TimelinePoint>& points() const { return points_; }

 private:
  std::vector<profile::TimelinePoint> points_;
  uint64_t interval_ = 200'000'000;
  uint64_t last_ = 0;
};

}  // namespace allocprof
