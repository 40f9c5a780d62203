// What a code address is called in the source. It has a header of its own so that code which only passes
// names along needs neither libdw nor the ELF reader.
#pragma once

#include <cstdint>
#include <string>

#include "base/call_flow.h"

namespace allocprof::binary {

// Longer names and paths are cut. This is PATH_MAX, and more of a template's name than anybody reads.
inline constexpr size_t kMaxNameBytes = 4096;

// One function, inlined or not, and the line of it that an address belongs to.
struct SourceLine {
  std::string function;  // Demangled; "module+0xoffset" if there is no symbol.
  std::string system_name;
  std::string file;
  uint32_t line = 0;
  bool has_allocator_type = false;  // The function takes a size_t and returns a pointer to plain bytes.
  CallFlow flow;  // Only in an address's last line, which is of the function that has the code.
};

}  // namespace allocprof::binary
