// How the processes of one rule are to be profiled, with every default filled in. daemon/select makes these
// from what the user asked for.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bpf/core/events.h"

namespace allocprof::observe {

enum class GateUse : uint8_t {
  kForbidden,  // --no-fast.
  kUnasked,    // Nobody named the process, or there is no budget for it to pass.
  kWhenBusy,
  kFromStart,  // --fast. After an exec it still waits for a few thousand calls, which the gate would all
               // take.
};

struct Policy {
  bool has_expired(uint64_t now) const { return ends_at != 0 && ends_at <= now; }
  // Whether new processes go unprobed while too many are starting.
  bool may_wait() const { return everywhere && budget > 0; }
  ap_settings kernel_settings(uint32_t routes) const {
    const int flags = (follow_children ? AP_FOLLOW_CHILDREN : 0) | (interval ? 0 : AP_ADAPTIVE) |
                      (may_wait() ? AP_MAY_WAIT : 0);
    return {static_cast<uint32_t>(flags), routes, interval.value_or(0)};
  }

  uint64_t rule = 0;                 // The number of the rule that it is from.
  std::optional<uint64_t> interval;  // None follows the rate; 0 takes every allocation.
  std::vector<std::string> pools;    // As --probe gave them.
  bool follow_children = true;
  bool everywhere = false;  // The rule has --all.
  GateUse gate = GateUse::kUnasked;
  bool preloads = false;  // Its programs start with the gate in them.
  // A Python gets the gate at once, busy or not, since uprobes cannot see its objects.
  bool gates_objects = false;
  double budget = 0;  // The share of one core that traps may take; 0 is no limit.
  // The share past which it counts as busy. With 0, it does after a few thousand calls.
  double busy_share = 0;
  bool heeds_slowdown = false;  // It also counts as busy when traps take much of its own CPU time.
  uint64_t ends_at = 0;         // On the monotonic clock; 0 is never.
};

using PolicyPointer = std::shared_ptr<const Policy>;

}  // namespace allocprof::observe
