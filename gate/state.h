// All of the gate's writable memory. It starts as zeros; the daemon or the gate's constructor fills in
// `routes`.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gate/address_table.h"
#include "gate/entry_points.h"
#include "gate/layout.h"
#include "gate/sampler.h"

namespace allocprof::gate {

inline constexpr uint64_t kPageBytes = 4096;
// In place of a fixed interval: let Pace choose.
inline constexpr uint64_t kAdaptive = ~uint64_t{0};

struct Range {
  uint64_t start;
  uint64_t end;
  bool contains(uint64_t address) const { return address >= start && address < end; }
};

// Where the stubs lead, by row of kEntryPoints.
struct Routes {
  static constexpr size_t kMostRanges = 24;

  uint64_t real[kRows];  // 0 for a row that is not in use.
  // Called for a sampled allocation in place of `real`, if set. No unwinder knows a placed gate, so an
  // exception must not meet a frame of it.
  uint64_t twin[kRows];
  Range allocator_code[kMostRanges];  // A call from here is the allocator nesting its own calls.
};

struct Switches {
  uint64_t sampling;  // While 0, every call passes.
  uint64_t interval;
};

struct State {
  Routes routes;
  Switches switches;
  alignas(64) Pace pace;
  // Wiped by fork, so that relatives do not sample alike.
  alignas(kPageBytes) Countdown countdowns[1 << GATE_SLOT_BITS];
  alignas(kPageBytes) AddressTable tracked;
};

static_assert(offsetof(State, routes.real) == GATE_REAL_OFFSET);
static_assert(offsetof(State, countdowns) == GATE_SLOTS_OFFSET);
static_assert(offsetof(State, tracked) == GATE_FILTER_OFFSET);
static_assert(sizeof(Countdown) == 1 << GATE_SLOT_SHIFT && offsetof(Countdown, bytes) == 0);

}  // namespace allocprof::gate
