#pragma once

#include <cstdint>
#include <string>

namespace allocprof::binary {

// Longer names and paths are cut.
inline constexpr size_t kMaxNameBytes = 4096;

// One function, inlined or not, and the line of it that an address belongs to.
struct SourceLine {
  std::string function;  // Demangled; "module+0xoffset" if there is no symbol.
  std::string system_name;
  std::string file;
  uint32_t line = 0;
};

}  // namespace allocprof::binary
