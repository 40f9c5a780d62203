// The gate's writable memory, which the daemon or the gate's constructor sets up. It has three parts, so that
// a process holds no more than it needs: State lies beside the code, the Workspace is mapped only if the gate
// is to sample, and the table's buckets are unmapped again at a detach.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gate/address_table.h"
#include "gate/entry_points.h"
#include "gate/layout.h"
#include "gate/sampler.h"

namespace allocprof::gate {

inline constexpr uint64_t kPageBytes = 4096;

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
  uint64_t twin_takes_alignment_first;  // Whether the twins of aligned forms are like memalign.
  Range allocator_code[kMostRanges];    // A call from here is the allocator nesting its own calls.
  uint64_t clock_gettime;               // The vDSO's.
  uint64_t thread_id_offset;            // Where the C library keeps a thread's id, from the thread pointer.
};

struct Switches {
  uint64_t sampling;  // While 0, every call passes.
  uint64_t interval;
  uint64_t slowdown;  // See Pace::observe. The daemon changes it while the process runs.
};

// What the stubs touch. It is never unmapped: a signal handler may have interrupted a stub.
struct Workspace {
  Countdown countdowns[1 << GATE_SLOT_BITS];  // Wiped by fork, so that relatives do not sample alike.
  Weights weights;
  alignas(kPageBytes) AddressFilter filter;
};

// It changes only while the process is stopped and no Countdown has `table_users`.
struct TableMapping {
  uint64_t buckets;  // 0 while there is no table.
  uint64_t bucket_count;
  uint64_t adopted_blocks;  // Those that the daemon put in. They were given room of their own.
  uint64_t is_unused;       // The daemon has emptied the table, and has not yet let the gate sample.

  uint64_t bytes() const { return bucket_count * sizeof(AddressBucket); }
};

struct State {
  uint64_t workspace;  // First, to share a cache line with the routes of malloc and free.
  Routes routes;
  Switches switches;
  TableMapping table;
  alignas(64) Sampler sampler;
};

static_assert(offsetof(State, workspace) == GATE_WORKSPACE_OFFSET);
static_assert(offsetof(State, routes.real) == GATE_REAL_OFFSET);
static_assert(offsetof(Workspace, weights) == GATE_WEIGHTS_OFFSET);
static_assert(offsetof(Workspace, filter.counters) == GATE_FILTER_OFFSET);
static_assert(sizeof(Countdown) == 1 << GATE_SLOT_SHIFT && offsetof(Countdown, piece) == 0);
static_assert(GATE_STRATA == AP_STRATA && GATE_STRATUM_FACTOR == AP_STRATUM_FACTOR);

}  // namespace allocprof::gate
