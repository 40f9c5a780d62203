// Live bytes and RSS over the whole capture, for the graph in the HTML report. It takes bounded space however
// long the daemon runs: when it fills, its points merge in pairs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace allocprof::ingest {

class Timeline {
 public:
  struct Point {
    int64_t unix_nanos = 0;
    uint64_t live_bytes = 0;
    uint64_t rss_bytes = 0;
  };

  explicit Timeline(size_t max_points) : max_points_(max_points) {}

  // Reading RSS costs a little for each process, so many of them make points rarer.
  bool is_due(uint64_t now, size_t processes) const;
  void add(uint64_t now, double live_bytes, const std::vector<uint32_t>& pids);
  const std::vector<Point>& points() const { return points_; }

 private:
  size_t max_points_;
  std::vector<Point> points_;
  uint64_t interval_ = 200'000'000;
  uint64_t last_ = 0;
};

}  // namespace allocprof::ingest
