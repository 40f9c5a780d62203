// Opens a file's DWARF for libdw. On its own libdw would decompress every section, needed or not, and Debian
// 12's cannot read zstd, so this hands it only the sections that names and lines need.
#pragma once

#include <elfutils/libdw.h>

#include <memory>

#include "daemon/binary/elf_file.h"

namespace allocprof::binary {

class DwarfFile {
 public:
  // Mapping saves memory, but the process dies if the file's owner truncates it.
  static Result<DwarfFile> open(const ElfFile& file, bool may_map);

  Dwarf* get() const { return dwarf_.get(); }

 private:
  std::unique_ptr<char[]> image_;
  std::unique_ptr<Elf, decltype(&elf_end)> elf_{nullptr, &elf_end};
  std::unique_ptr<Dwarf, decltype(&dwarf_end)> dwarf_{nullptr, &dwarf_end};
};

}  // namespace allocprof::binary
