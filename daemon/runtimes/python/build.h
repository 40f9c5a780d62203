// Tells which CPython a file holds, and how that build lays out its structures. It needs only the exported
// symbols, so a stripped program or library serves.
#pragma once

#include <string>

#include "base/result.h"
#include "bpf/runtimes/python/python_events.h"
#include "daemon/binary/elf_file.h"

namespace allocprof::runtimes::python {

struct Build {
  std::string name() const;  // Such as "Python 3.14.2 (free-threaded)".
  uint64_t pool_bytes() const { return layout.pool_bytes; }
  uint64_t arena_bytes() const { return pool_bytes() * AP_PYTHON_POOLS_IN_AN_ARENA; }

  uint32_t minor = 0;
  uint32_t patch = 0;
  bool is_free_threaded = false;
  ap_python_layout layout{};
};

// True for any version.
bool is_cpython(const binary::ElfFile& file);
// Such as "Python 3.8.18", for a file of any version.
std::string version_name(const binary::ElfFile& file);
// Fails if the version is not known, or the build's code disagrees with that version's layout.
Result<Build> identify_build(const binary::ElfFile& file);

}  // namespace allocprof::runtimes::python
