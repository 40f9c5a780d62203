// What a trap costs on this machine in a loop with warm caches. That is the least that it costs a target;
// bpf/core/cost.bpf.h measures the rest.
#pragma once

#include "daemon/capture/anchor.h"
#include "daemon/capture/programs.h"

namespace allocprof::capture {

struct TrapCost {
  double entry_nanos = 0;
  double return_nanos = 0;
};

// Probes a function of this program in the anchor. `links` take long to close.
Result<TrapCost> measure_trap_cost(const Programs& programs, const Anchor& anchor, std::vector<Fd>& links);

}  // namespace allocprof::capture
