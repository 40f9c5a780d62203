#include "daemon/observe/policy.h"

#include <algorithm>

#include "base/clock.h"

namespace allocprof {

wire::CaptureSettings with_defaults(const wire::CaptureSettings& own, wire::CaptureSettings defaults) {
  if (own.has_sample_bytes() || own.max_overhead_percent() > 0) defaults.clear_exact();
  if (own.exact()) {
    defaults.clear_sample_bytes();
    defaults.clear_max_overhead_percent();
  }
  defaults.MergeFrom(own);
  return defaults;
}

Policy Policy::of(const wire::AttachRequest& request, uint64_t now) {
  const wire::CaptureSettings& capture = request.capture();
  Policy policy;
  policy.pools.assign(capture.probes().begin(), capture.probes().end());
  policy.everywhere = request.targets().all();
  policy.follow_children = policy.everywhere || !request.targets().no_children();
  policy.fast = capture.has_fast() ? capture.fast() : request.launch() && !capture.exact();
  policy.preloads = policy.fast && request.launch();
  if (capture.has_sample_bytes()) policy.interval = capture.sample_bytes();
  if (capture.exact()) policy.interval = 0;

  const double usual_percent = request.launch() ? 0 : policy.everywhere ? 2 : 5;
  const double percent = capture.has_max_overhead_percent() ? capture.max_overhead_percent() : usual_percent;
  policy.budget = capture.exact() || !(percent > 0) ? 0 : percent / 100;
  if (capture.duration_seconds() > 0) {
    constexpr double kCentury = 3.2e9;
    policy.ends_at = now + static_cast<uint64_t>(std::min(capture.duration_seconds(), kCentury) * kSecond);
  }
  return policy;
}

ap_settings Policy::kernel_settings(uint32_t routes) const {
  const int flags = (follow_children ? AP_FOLLOW_CHILDREN : 0) | (interval ? 0 : AP_ADAPTIVE) |
                    (may_wait() ? AP_MAY_WAIT : 0);
  return {static_cast<uint32_t>(flags), routes, interval.value_or(0)};
}

}  // namespace allocprof
