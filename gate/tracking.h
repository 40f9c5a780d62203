// How the slow path notes the blocks that it has sampled, so that it can report their frees. `users` is a
// countdown's `table_users`.
#pragma once

#include <ctime>

#include "gate/symbols.h"

namespace allocprof::gate {

inline Workspace& workspace_of(const State& state) { return *reinterpret_cast<Workspace*>(state.workspace); }

// The vDSO answers for a coarse clock from memory alone, whatever the machine's clock source.
inline uint64_t coarse_nanos(const Routes& routes) {
  timespec time{};
  reinterpret_cast<int (*)(clockid_t, timespec*)>(routes.clock_gettime)(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec * uint64_t{1'000'000'000} + time.tv_nsec;
}

// How full the table is, for Pace, which knows only the smallest: the blocks less the room beyond that.
inline int64_t tracked_blocks(const State& state) {
  const int64_t blocks = __atomic_load_n(&workspace_of(state).filter.size, __ATOMIC_RELAXED);
  if (state.switches.interval == kAdaptive) return blocks - static_cast<int64_t>(state.table.adopted_blocks);
  constexpr int64_t kBlocksInBucket = 13;
  return blocks -
         static_cast<int64_t>(state.table.bucket_count - AddressTable::kAdaptiveBuckets) * kBlocksInBucket;
}

// Calls use(table), unless a detach has taken the table away. The count keeps that from happening meanwhile.
template <class Use>
void with_table(State& state, uint32_t& users, Use use) {
  __atomic_add_fetch(&users, 1, __ATOMIC_SEQ_CST);
  if (const uint64_t buckets = __atomic_load_n(&state.table.buckets, __ATOMIC_ACQUIRE); buckets != 0) {
    use(AddressTable(workspace_of(state).filter, reinterpret_cast<AddressBucket*>(buckets),
                     state.table.bucket_count));
  }
  // A fork in a signal handler may have wiped the count.
  if (__atomic_load_n(&users, __ATOMIC_RELAXED) != 0) __atomic_sub_fetch(&users, 1, __ATOMIC_SEQ_CST);
}

// When every call is taken no table is large enough, and none is needed, since every free may be reported.
inline bool takes_every_call(const State& state) {
  return state.switches.sampling != 0 && state.switches.interval == 0;
}

// Whether the block's free will be seen.
inline bool track(State& state, uint32_t& users, uint64_t block, uint64_t size,
                  const Decision& decision = {}) {
  using Insertion = AddressTable::Insertion;
  const uint16_t tag = decision.is_extra ? decision.stratum : 0;
  Insertion insertion = Insertion::kFull;
  with_table(state, users, [&](AddressTable table) {
    const bool may_spill = takes_every_call(state);
    if (!may_spill || !table.is_crowded()) insertion = table.insert(block, tag);
    if (!may_spill || insertion != Insertion::kFull) return;
    table.spill(block);
    insertion = Insertion::kAdded;
  });
  if (insertion == Insertion::kAdded && tag != 0) state.sampler.on_tracked(tag);
  if (insertion == Insertion::kAlreadyThere) allocprof_gate_noticed(Notice::kMissedFree, block);
  if (insertion == Insertion::kFull && state.switches.sampling != 0)
    allocprof_gate_noticed(Notice::kDropped, size);
  return insertion != Insertion::kFull;
}

// Whether the block's free is to be reported.
inline bool untrack(State& state, uint32_t& users, uint64_t block) {
  bool was_tracked = false;
  uint16_t tag = 0;
  with_table(state, users, [&](AddressTable table) {
    was_tracked =
        table.remove(block, &tag) || (block != 0 && takes_every_call(state) && table.may_have_spilled(block));
  });
  if (tag != 0) state.sampler.on_freed(tag);
  return was_tracked;
}

}  // namespace allocprof::gate
