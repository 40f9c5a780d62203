// Works out how to unwind a frame from the machine code itself. Some code, such as musl's, is built without
// unwind tables, and every stack through it would otherwise end there.
#pragma once

#include <optional>

#include "daemon/binary/elf_file.h"
#include "daemon/binary/unwind_rule.h"

namespace allocprof::binary {

// Tells whether a call instruction ends at the address, as one must at a true return address.
bool follows_call(const ElfFile& file, uint64_t address);

// Returns the rule for a signal frame, if the address holds the system call that returns from a handler.
std::optional<UnwindRule> signal_return_rule(const ElfFile& file, uint64_t address);

// Follows the code from the address to a return, and notes what it would take off the stack on the way.
std::optional<UnwindRule> rule_from_epilogue(const ElfFile& file, uint64_t address, bool is_return_address);

}  // namespace allocprof::binary
