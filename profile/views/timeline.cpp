#include "profile/views/timeline.h"

#include <algorithm>

#include "profile/views/moment.h"

namespace allocprof::profile {

void add_timeline(const Scope& scope, const wire::Query& query, wire::View& view) {
  const Profile& profile = scope.profile();
  const bool counts_all = scope.has_every_image() && !query.has_within() && !scope.has_real_sizes() &&
                          scope.selection().focus().empty() && profile.kind == Kind::kHeap;
  if (!query.with_timeline() || !counts_all || profile.timeline.empty()) return;
  std::vector<TimelinePoint> points = profile.timeline;
  if (const auto then = at_peak(profile, {})) {
    double bytes = 0;
    for (const Sample& sample : then->samples) bytes += sample.live.bytes;
    const auto later = std::ranges::find_if(
        points, [&](const TimelinePoint& point) { return point.unix_nanos > then->time_unix_nanos; });
    points.insert(later, {then->time_unix_nanos, static_cast<uint64_t>(std::clamp(bytes, 0.0, 0x1p62))});
  }
  for (const TimelinePoint& point : points) {
    wire::View::Point& added = *view.add_timeline();
    added.set_unix_nanos(point.unix_nanos);
    added.set_live_bytes(static_cast<double>(point.live_bytes));
    added.set_rss_bytes(point.rss_bytes);
  }
}

}  // namespace allocprof::profile
