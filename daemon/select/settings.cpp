#include "daemon/select/settings.h"

#include <algorithm>

#include "base/clock.h"

namespace allocprof::select {
namespace {

using observe::GateUse;

void choose_gate(const wire::AttachRequest& request, bool is_named, observe::Policy& policy) {
  // A share of one core. It is about what the gate itself takes.
  constexpr double kUsualBusyShare = 0.005;
  const wire::CaptureSettings& capture = request.capture();
  if (capture.has_fast() ? capture.fast() : request.launch() && !capture.exact()) {
    // --all stops no process that is within its budget.
    policy.gate = policy.everywhere ? GateUse::kWhenBusy : GateUse::kFromStart;
    policy.busy_share = policy.everywhere ? policy.budget : 0;
    policy.preloads = request.launch();
  } else if (capture.has_fast()) {
    policy.gate = GateUse::kForbidden;
  } else if (is_named && policy.budget > 0) {
    policy.gate = GateUse::kWhenBusy;
    policy.busy_share = capture.has_max_overhead_percent() ? policy.budget : kUsualBusyShare;
    policy.heeds_slowdown = !capture.has_max_overhead_percent();
  }
  policy.gates_objects = policy.gate != GateUse::kForbidden && !policy.everywhere &&
                         (is_named || request.launch() || capture.fast());
}

}  // namespace

wire::CaptureSettings with_defaults(const wire::CaptureSettings& own, wire::CaptureSettings defaults) {
  if (own.has_sample_bytes() || own.max_overhead_percent() > 0) defaults.clear_exact();
  if (own.exact()) {
    defaults.clear_sample_bytes();
    defaults.clear_max_overhead_percent();
  }
  defaults.MergeFrom(own);
  return defaults;
}

std::vector<std::string> pools_of(const wire::AttachRequest& request) {
  return {request.capture().probes().begin(), request.capture().probes().end()};
}

observe::Policy policy_of(const wire::AttachRequest& request, bool is_named, uint64_t now) {
  const wire::CaptureSettings& capture = request.capture();
  observe::Policy policy;
  policy.pools = pools_of(request);
  policy.everywhere = request.targets().all();
  policy.follow_children = policy.everywhere || !request.targets().no_children();
  if (capture.has_sample_bytes()) policy.interval = capture.sample_bytes();
  if (capture.exact()) policy.interval = 0;

  const double usual_percent = request.launch() ? 0 : policy.everywhere ? 2 : 5;
  const double percent = capture.has_max_overhead_percent() ? capture.max_overhead_percent() : usual_percent;
  policy.budget = capture.exact() || !(percent > 0) ? 0 : percent / 100;
  choose_gate(request, is_named, policy);
  if (capture.duration_seconds() > 0) {
    constexpr double kCentury = 3.2e9;
    policy.ends_at = now + static_cast<uint64_t>(std::min(capture.duration_seconds(), kCentury) * kSecond);
  }
  return policy;
}

}  // namespace allocprof::select
