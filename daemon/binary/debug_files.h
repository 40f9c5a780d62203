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
  std::string build_id;  // The supplement's debug_id().
};

bool has_dwarf(const ElfFile& file);
// Returns what other files know this one by: its build id, or the checksum of a DWARF 5 supplementary file.
std::string debug_id(const ElfFile& file);
// Reads dwz's own kind of link, or the one that DWARF 5 made standard.
std::optional<SupplementLink> supplement_link(const ElfFile& file);

// Looks in `target_root`, which may be null, then by build id in this machine's /usr/lib/debug. Finds only
// what the owner of `file` may read.
DebugFiles find_debug_files(const ElfFile& file, const Fd* target_root);

}  // namespace allocprof::binary
