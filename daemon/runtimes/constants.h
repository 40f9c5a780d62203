// Looks for strings among a file's constants. Stripping leaves them, so they tell which allocator a file has
// linked in, and which version.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "daemon/binary/elf_file.h"

namespace allocprof::runtimes {

// Returns those of `texts` that the file's read-only data holds. It reads all of that once.
std::set<std::string> find_constants(const binary::ElfFile& file, const std::vector<std::string>& texts);

}  // namespace allocprof::runtimes
