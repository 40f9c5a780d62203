// The function symbols of one file and its debug files, by address.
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

  // Empty unless the address lies within a symbol's size. Of aliases, the name that a programmer would write.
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
