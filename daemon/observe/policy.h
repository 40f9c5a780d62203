// How the processes of one attach request are profiled, with the defaults filled in.
#pragma once

#include <cstdint>
#include <optional>

#include "bpf/core/events.h"
#include "proto/control.pb.h"

namespace allocprof {

// `own`, and each of `defaults` that it neither names nor contradicts. The pools of both are kept.
wire::CaptureSettings with_defaults(const wire::CaptureSettings& own, wire::CaptureSettings defaults);

struct Policy {
  static Policy of(const wire::AttachRequest& request, uint64_t now);

  bool has_expired(uint64_t now) const { return ends_at != 0 && ends_at <= now; }
  // Whether new processes go unprobed while too many are starting.
  bool may_wait() const { return everywhere && budget > 0; }
  ap_settings kernel_settings(uint32_t routes) const;

  std::optional<uint64_t> interval;  // None follows the rate; 0 takes every allocation.
  std::vector<std::string> pools;    // As --probe gave them.
  bool follow_children = true;
  bool fast = false;
  bool preloads = false;  // Its programs start with the gate in them.
  bool everywhere = false;
  double budget = 0;     // A share of one core; 0 is no limit.
  uint64_t ends_at = 0;  // 0 is never.
};

}  // namespace allocprof
