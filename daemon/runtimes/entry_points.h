// Turns a table of allocator functions into probe points.
#pragma once

#include <span>
#include <string_view>

#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {

struct EntryPoint {
  std::string_view symbol;
  Signature signature;
};

// Adds the allocator to `findings`, or a gap if one of its functions cannot be probed. Functions that the
// file lacks are left out, and aliases get one probe.
void add_allocator(const binary::ElfFile& file, std::string_view name, std::span<const EntryPoint> entries,
                   SizeRule real_size, Findings& findings);

}  // namespace allocprof::runtimes
