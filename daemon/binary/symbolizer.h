// Turns offsets in one file into functions, files and lines, from its DWARF and its symbols. It runs libdw
// and the demanglers on untrusted bytes, so the daemon uses it only in a sandboxed worker process.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "daemon/binary/debug_files.h"
#include "daemon/binary/source_line.h"

namespace allocprof::binary {

class Symbolizer {
 public:
  struct Options {
    bool use_dwarf = true;
    bool may_map = false;  // Saves memory, but the process dies if a file's owner truncates it.
  };
  Symbolizer(std::shared_ptr<ElfFile> file, DebugFiles debug_files, Options options);
  ~Symbolizer();

  // Returns at least one entry, the innermost inlined function first. Fields that are unknown are empty.
  std::vector<SourceLine> find(uint64_t file_offset);
  // The same for an address as the linker gave it, which needs only a debug file.
  std::vector<SourceLine> find_address(uint64_t address);
  // Says why the file's DWARF cannot be used. It is empty if the DWARF is usable or there is none.
  const std::string& problem() const;
  bool was_overwritten() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace allocprof::binary
