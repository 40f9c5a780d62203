// Finds the function symbol that holds an address, in a file and its debug files. It names the frames of code
// that has no DWARF.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "daemon/binary/elf_file.h"
#include "daemon/binary/range_index.h"

namespace allocprof::binary {

class SymbolTable {
 public:
  // Also reads the files' MiniDebugInfo.
  explicit SymbolTable(std::span<const ElfFile* const> files);

  // Returns an empty name unless the address lies within a symbol's size, so that a stripped function never
  // gets its neighbour's name. Of aliases it picks the one that a programmer would write.
  std::string_view find(uint64_t address) const;

 private:
  struct Name {
    uint32_t rank = 0;  // Higher is better.
    uint32_t position = 0;
    auto operator<=>(const Name&) const = default;
  };
  void add(const ElfFile& file);

  RangeIndex<Name> index_;
  std::string names_;
};

}  // namespace allocprof::binary
