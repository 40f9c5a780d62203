// Works out a new block's size and tag at a limit check in the runtime's C code. The block has no header yet
// when the probe is hit, but the registers hold all that goes into it, so the code that follows is reduced to
// a formula that the probe can evaluate.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "bpf/collector/collector_events.h"
#include "daemon/binary/instruction.h"

namespace allocprof::runtimes::ocaml {

// The first word that `path` stores, in terms of the registers at its start; see ap_ocaml_term.
std::optional<std::array<uint64_t, AP_PROBE_PARAMETERS>> header_formula(
    const std::vector<binary::Instruction>& path);

}  // namespace allocprof::runtimes::ocaml
