// Where a file's code lies, in the file and in the linker's addresses. Frames are kept as file offsets, while
// symbols and DWARF speak of addresses. A separate debug file has lost the offsets, so a profile keeps both.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace allocprof {

struct CodeSegment {
  uint64_t offset = 0;
  uint64_t address = 0;
  uint64_t size = 0;

  bool operator==(const CodeSegment&) const = default;
};

inline std::optional<uint64_t> code_address(std::span<const CodeSegment> code, uint64_t offset) {
  for (const CodeSegment& segment : code) {
    if (offset - segment.offset < segment.size) return segment.address + (offset - segment.offset);
  }
  return std::nullopt;
}

inline std::optional<uint64_t> code_offset(std::span<const CodeSegment> code, uint64_t address) {
  for (const CodeSegment& segment : code) {
    if (address - segment.address < segment.size) return segment.offset + (address - segment.address);
  }
  return std::nullopt;
}

}  // namespace allocprof
