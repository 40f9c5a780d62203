// What a probe hit costs on this machine.
#pragma once

#include "daemon/capture/anchor.h"
#include "daemon/capture/programs.h"

namespace allocprof::capture {

struct TrapCost {
  // Until they are measured.
  double entry_nanos = 1000;
  double return_nanos = 1000;

  double of(const ap_usage& usage) const {
    return static_cast<double>(usage.entries) * entry_nanos +
           static_cast<double>(usage.returns) * return_nanos;
  }
};

// Probes a function of this program in the anchor. `links` take long to close.
Result<TrapCost> measure_trap_cost(const Programs& programs, const Anchor& anchor, std::vector<Fd>& links);

}  // namespace allocprof::capture
