// Plugs an interpreter's frame walker into every loaded program that reports allocations. The kernel's side,
// and the reasons for it, are in bpf/core/walker_slots.bpf.h.
#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "bpf/core/events.h"

struct bpf_object;

namespace allocprof::capture {

class WalkerSlots {
 public:
  // Remembers the tables of slots that this loaded object has. Call it before any slot is filled.
  Result<> add_tables(const bpf_object* object);
  // Gives the number of a slot that no runtime has yet.
  Result<uint8_t> reserve();
  // Loads the walkers of a runtime's opened object, and none of its other programs, and puts them in the
  // slot. They stay there after the object is closed.
  Result<> fill(uint32_t slot, bpf_object* runtime) const;

 private:
  // By the type and attach type of the program that uses them. One copy of a walker fits all tables of a
  // kind.
  std::map<std::pair<int, int>, std::vector<Fd>> tables_;
  uint8_t reserved_ = 0;
};

}  // namespace allocprof::capture
