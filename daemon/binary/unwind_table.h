// Finds the unwind rule for an address in a file's .eh_frame or .debug_frame. It searches the linker's index
// in the file and reads only the entry that it needs, so a large program costs little time or memory.
// cfi_program.h says why this is not left to libdw.
#pragma once

#include <optional>
#include <vector>

#include "daemon/binary/elf_file.h"
#include "daemon/binary/unwind_rule.h"

namespace allocprof::binary {

class UnwindTable {
 public:
  enum class Format { kEhFrame, kDebugFrame };
  // Where the entries are in the file. They refer to each other by their distance from its start.
  struct Area {
    Format format = Format::kEhFrame;
    uint64_t offset = 0;
    uint64_t address = 0;
  };

  // The file must be open during each call. A table that is missing or damaged has no rules.
  UnwindTable(const ElfFile& file, Format format);

  std::optional<UnwindRule> find(uint64_t address) const;

 private:
  struct IndexEntry {
    uint64_t function_start = 0;
    uint64_t position = 0;
  };
  bool use_search_table();
  void index_section(const Section& section);
  IndexEntry index_entry(size_t number) const;

  const ElfFile& file_;
  Area area_;
  size_t count_ = 0;
  uint64_t search_table_offset_ = 0;  // The linker's index, which stays in the file.
  std::vector<IndexEntry> index_;     // Built here if the linker made none.
};

}  // namespace allocprof::binary
