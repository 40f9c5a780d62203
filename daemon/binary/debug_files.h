// Finds the separate debug files of an ELF file, where distributions put the symbols that they strip. Their
// paths come from the target, so they are resolved inside its root, and a file is used only if its build id
// or checksum is the one that was asked for.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "daemon/binary/elf_file.h"

namespace allocprof::binary {

struct DebugFiles {
  std::shared_ptr<ElfFile> separate;    // Null if the file holds its own DWARF, or none was found.
  std::shared_ptr<ElfFile> supplement;  // What dwz moved out, to be shared between files.
};

struct SupplementLink {
  std::string path;
  std::string build_id;
};

bool has_dwarf(const ElfFile& file);
std::optional<SupplementLink> supplement_link(const ElfFile& file);

// Looks in `target_root`, which may be null, then by build id in this machine's /usr/lib/debug. Finds only
// what the owner of `file` may read.
DebugFiles find_debug_files(const ElfFile& file, const Fd* target_root);

}  // namespace allocprof::binary
