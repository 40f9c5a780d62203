// Runs the call frame instructions of .eh_frame and .debug_frame.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "daemon/binary/unwind_rule.h"

namespace allocprof::binary {

struct CfiProgram {
  uint64_t code_alignment = 1;
  int64_t data_alignment = 1;
  std::span<const uint8_t> common_instructions;
  std::span<const uint8_t> instructions;
};

// The rule that holds `distance` bytes into the function; none if the program is damaged.
std::optional<UnwindRule> run_cfi_program(const CfiProgram& program, uint64_t distance);

}  // namespace allocprof::binary
