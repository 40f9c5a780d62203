// Recognises files whose code may be copied onto huge pages while it runs. The copy would keep a probe's
// breakpoint, which the kernel no longer knows as one, so the process would die of SIGTRAP.
#pragma once

#include <string_view>

#include "daemon/binary/elf_file.h"

namespace allocprof::binary {

// Tells whether the file has such a routine, or is linked to a library that has. It may read all of its code.
bool may_move_own_code(const ElfFile& file);

// Tells whether the library of this name moves other files' code as it is loaded.
bool is_code_mover(std::string_view library);

}  // namespace allocprof::binary
