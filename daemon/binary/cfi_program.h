// Runs DWARF call frame instructions (CFI), the bytecode in .eh_frame and .debug_frame that says, for each
// instruction of a function, where its caller's registers are.
//
// libdw can do this too, but stacks are unwound inside the root daemon, from files that a target controls,
// and libdw is kept to the sandboxed symbol worker. This interpreter checks every read, bounds its memory,
// and needs only the one entry that it is given.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "daemon/binary/unwind_rule.h"

namespace allocprof::binary {

struct CfiProgram {
  uint64_t code_alignment = 1;
  int64_t data_alignment = 1;
  std::span<const uint8_t> common_instructions;  // From the CIE, which many functions share.
  std::span<const uint8_t> instructions;         // From the function's own FDE.
};

// Returns the rule that holds `distance` bytes into the function, or nothing if the program is damaged.
std::optional<UnwindRule> run_cfi_program(const CfiProgram& program, uint64_t distance);

}  // namespace allocprof::binary
