// How far the gate covers the objects of a process's Python, as a placement or a later look found.
#pragma once

#include <cstdint>

namespace allocprof::inject {

struct PythonStatus {
  enum class Tables : uint8_t {
    kNotFound,   // There is no Python of a known version, or it is still being loaded.
    kHidden,     // They hold another allocator's functions, with no way to those beneath.
    kUseMalloc,  // Every block comes from malloc, so they need no stubs.
    kOpen,       // They could have the stubs, and do not.
    kGated,
  };

  Tables tables = Tables::kNotFound;
  uint64_t code = 0;  // An address in the interpreter's code.
};

}  // namespace allocprof::inject
