#include "daemon/ingest/timeline.h"

#include <charconv>
#include <cmath>

#include "base/clock.h"
#include "base/files.h"
#include "daemon/process/procfs.h"

namespace allocprof::ingest {
namespace {

uint64_t resident_bytes_of(uint32_t pid) {
  const std::string text = read_file(proc_path(pid, "statm")).value_or("");
  uint64_t pages = 0;
  std::from_chars(text.data() + (text.find(' ') + 1), text.data() + text.size(), pages);
  return pages * getpagesize();
}

}  // namespace

bool Timeline::is_due(uint64_t now, size_t processes) const {
  const bool stays_empty = processes == 0 && (points_.empty() || points_.back().rss_bytes == 0);
  return !stays_empty && now - last_ >= std::max(interval_, processes * 10 * kMillisecond);
}

void Timeline::add(uint64_t now, double live_bytes, const std::vector<uint32_t>& pids) {
  if (points_.size() == max_points_) {
    for (size_t at = 0; at < points_.size(); at += 2)
      points_[at / 2] = points_[points_[at].live_bytes > points_[at + 1].live_bytes ? at : at + 1];
    points_.resize(points_.size() / 2);
    interval_ *= 2;
  }
  last_ = now;
  points_.push_back({to_unix_nanos(now), static_cast<uint64_t>(std::llround(std::max(live_bytes, 0.0)))});
  for (const uint32_t pid : pids) points_.back().rss_bytes += resident_bytes_of(pid);
}

}  // namespace allocprof::ingest
