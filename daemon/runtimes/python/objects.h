// Tells what a block of a Python process holds, from its first bytes. Nothing marks a block as an object. But
// an object starts 0, 16 or 32 bytes in, has a plausible count of references, and points to a type whose
// flags call for just that distance. What fits at no distance is a buffer, such as the items of a list.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>

#include "daemon/runtimes/collector.h"
#include "daemon/runtimes/python/build.h"

namespace allocprof::runtimes::python {

using runtimes::ReadWord;

struct Contents {
  std::string type;  // The type's name, or "(table of dict)". It is empty for any other buffer.
  bool is_object = false;
  uint64_t object_offset = 0;  // References point this far into the block.
};

// `size` may have been rounded up to 16. `was_cleared` says that nothing is left in the block of what it held
// before, which lets a dead object on a free list be recognised.
Contents contents_of(const Build& build, const ap_python_block& block, uint64_t size, bool was_cleared);

// Does the same from outside the process. It remembers types, so use one for one look at a process.
class ObjectReader {
 public:
  ObjectReader(const Build& build, ReadWord read) : build_(build), read_(std::move(read)) {}

  Contents identify(uint64_t block, uint64_t size, bool was_cleared = false);

 private:
  ap_python_type type_at(uint64_t address);

  Build build_;
  ReadWord read_;
  absl::flat_hash_map<uint64_t, ap_python_type> types_;
};

}  // namespace allocprof::runtimes::python
