// The process's own memory, for the code that the gate shares with the daemon, which reads another's.
#pragma once

#include <cstdint>

namespace allocprof::gate {

struct OwnMemory {
  template <class T>
  T read(uint64_t address) const {
    return *reinterpret_cast<const T*>(address);
  }
  // Only for a word that is writable.
  static void write(uint64_t address, uint64_t value) { *reinterpret_cast<uint64_t*>(address) = value; }
};

}  // namespace allocprof::gate
