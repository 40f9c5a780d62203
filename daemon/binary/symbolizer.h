// Names the addresses of one file. It runs libdw and the demanglers on untrusted bytes: keep it out of
// a privileged process.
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

  // Innermost inlined function first. Never empty, but what is unknown is left empty.
  std::vector<SourceLine> find(uint64_t file_offset);
  // Why the DWARF that is there cannot be used; empty if it can.
  const std::string& problem() const;
  bool was_overwritten() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace allocprof::binary
