// Moves a profile's modules, frames and functions into pprof's tables, and back.
//
// pprof names a mapping's frames either all or not at all, so the unnamed frames of a module go in a second
// mapping. That one spans all memory, which tells pprof that its addresses are the linker's. No other start
// would do, since Go's releases disagree on where a segment that is not aligned to a page begins.
#pragma once

#include <span>

#include "profile/formats/pprof_tables.h"
#include "profile/model/profile.h"

namespace allocprof::profile {

// The locations keep the order of the file's.
Result<Symbols> read_symbols(const PprofTables& tables);
// Writes the locations with these numbers, and what they refer to. Their ids count up from 1.
void write_symbols(const Symbols& symbols, std::span<const uint32_t> locations, StringTable& strings,
                   pprof::Profile& file);

// "module+0xoffset", or the bare address: what a frame without a symbol is called.
std::string name_by_address(const Symbols& symbols, const Location& location);
bool is_named_by_address(const Function& function);
// Whether the addresses in it are the linker's, and not a start plus a file offset.
inline bool spans_all_memory(const Mapping& mapping) {
  return mapping.start == 0 && (mapping.limit == 0 || mapping.limit == UINT64_MAX);
}

}  // namespace allocprof::profile
