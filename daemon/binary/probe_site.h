// Chooses where in a function's prologue a uprobe costs least. The kernel emulates push, nop and jumps;
// any other instruction costs a second trap. A call is never chosen, since that can kill the process.
#pragma once

#include <cstdint>

#include "daemon/binary/elf_file.h"

namespace allocprof::binary {

struct ProbeNeeds {
  unsigned arguments = 0;  // This many argument registers must be intact.
  // A return probe replaces the word at the stack pointer, so that must still be the return address.
  bool return_probe = false;
  // Paths taken only when the first argument is null, as in free(NULL), need not pass the probe.
  bool may_miss_null = false;
};

struct ProbeSite {
  uint64_t address = 0;
  uint32_t stack_bytes = 0;  // How far the return address is above the stack pointer there.
  uint8_t first_byte = 0;    // What the breakpoint replaces.
  bool emulated = false;
};

// An instruction that every relevant call passes exactly once; the entry if there is no better one.
// Fails if the function cannot be read, or its entry is an instruction that the kernel cannot probe.
Result<ProbeSite> choose_probe_site(const ElfFile& file, const Symbol& function, const ProbeNeeds& needs);

// The same for code in memory. The address counts from its start.
std::optional<ProbeSite> choose_probe_site(std::span<const uint8_t> code, bool is_whole_function,
                                           const ProbeNeeds& needs);

}  // namespace allocprof::binary
