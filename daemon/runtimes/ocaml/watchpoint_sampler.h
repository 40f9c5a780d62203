// Samples a busy OCaml program's small blocks with the processor's watchpoints, in place of a probe on every
// allocation. This part opens and moves the watchpoints, and checks its estimates against the collector's own
// count; watch_plan.h decides where they go.
#pragma once

#include "daemon/runtimes/sampler.h"

namespace allocprof::runtimes::ocaml {

std::unique_ptr<Sampler> make_watchpoint_sampler();

}  // namespace allocprof::runtimes::ocaml
