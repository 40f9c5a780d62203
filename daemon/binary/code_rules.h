// What instructions themselves tell about unwinding, for code built without unwind tables, such as musl.
#pragma once

#include <optional>

#include "daemon/binary/elf_file.h"
#include "daemon/binary/unwind_rule.h"

namespace allocprof::binary {

// Whether a call instruction ends at the address.
bool follows_call(const ElfFile& file, uint64_t address);

// The rule for a signal frame, if the address holds the system call that returns from a handler.
std::optional<UnwindRule> signal_return_rule(const ElfFile& file, uint64_t address);

// Follows the code from the address to a return, and notes what it would take off the stack on the way.
std::optional<UnwindRule> rule_from_epilogue(const ElfFile& file, uint64_t address, bool is_return_address);

}  // namespace allocprof::binary
