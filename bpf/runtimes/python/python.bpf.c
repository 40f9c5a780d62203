// Probes in CPython 3.11: the pools that small objects are carved from, and pauses. A pool counts from when a
// line needs it until it is taken again, its arena is given back, or a full collection finds it empty.
#include "bpf/collector/script_collector.bpf.h"

#include "bpf/runtimes/python/python_frames.bpf.h"

enum { POOLS = 0, POOLS_IN_AN_ARENA = 64 };

// One short-lived object can take and return a pool in every turn of a loop, which is no growth. So the last
// few pools are remembered, and are not counted again.
enum { FIRST_RECENT_WORD = WORD_PAUSE_START + 1, END_RECENT_WORD = 8 };

static __always_inline bool note_recent(struct ap_heap* heap, __u64 pool) {
  for (int i = FIRST_RECENT_WORD; i < END_RECENT_WORD; i++) {
    if (heap->words[i] == pool) return false;
  }
  for (int i = END_RECENT_WORD - 1; i > FIRST_RECENT_WORD; i--) heap->words[i] = heap->words[i - 1];
  heap->words[FIRST_RECENT_WORD] = pool;
  return true;
}

static __always_inline void forget_recent(struct ap_heap* heap) {
  for (int i = FIRST_RECENT_WORD; i < END_RECENT_WORD; i++) heap->words[i] = 0;
}

static __always_inline void on_new_pool(struct hit* hit, struct ap_heap* heap) {
  struct ap_block block = {.address = hit->regs->ax & ~(AP_PYTHON_POOL_BYTES - 1ULL),
                           .size = AP_PYTHON_POOL_BYTES};
  if (!block.address || !note_recent(heap, block.address)) return;
  free_block(hit, POOLS, block.address);
  if (!sample(hit->caller.process, &block)) return;
  struct script_walk* walk = begin_walk(&hit->caller, hit->regs->sp);
  if (!walk) return count_loss(&hit->caller, AP_LOST_THREAD_TABLE);
  if (!track_block(hit->generation, POOLS, block.address)) return;
  if (is_the_interpreter(hit, AP_PYTHON)) walk_python_frames(walk);
  report_script_block(hit, walk, &block);
}

__noinline int free_pool(__u32 generation, __u64 pool, __u64 end) {
  return pool < end && untrack_block(generation, POOLS, pool) && note_fate(generation, pool, 0);
}

__noinline int free_arena(__u32 generation, __u64 start, __u64 size) {
  const __u64 first = (start + AP_PYTHON_POOL_BYTES - 1) & ~(AP_PYTHON_POOL_BYTES - 1ULL);
#pragma nounroll
  for (__u64 i = 0; i < POOLS_IN_AN_ARENA; i++)
    free_pool(generation, first + i * AP_PYTHON_POOL_BYTES, start + size);
  return flush_fates(generation);
}

// A pool starts with the number of its blocks that are in use.
__noinline __u64 judge_block(struct sweep* sweep, __u64 address) {
  return !sweep || (__u32)read_user_word(address) ? address : 0;
}

// A collection adds one to the count of the next older generation, and clears those of the rest.
static __always_inline bool was_full_collection(const struct hit* hit) {
  enum { MIDDLE_COUNT = 716, OLDEST_COUNT = 740 };
  const __u64 interpreter =
      read_user_word(hit->bias + hit->probe->file[AP_PYTHON_RUNTIME] + PY_RUNTIME_MAIN_INTERPRETER);
  return !(__u32)(read_user_word(interpreter + MIDDLE_COUNT) | read_user_word(interpreter + OLDEST_COUNT));
}

static __always_inline bool on_hit(struct hit* hit) {
  enum { ARENA_BYTES = POOLS_IN_AN_ARENA * AP_PYTHON_POOL_BYTES };
  note_interpreter(hit, AP_PYTHON);
  struct ap_heap* heap = heap_of(hit);
  if (!heap) return false;
  const __u32 role = hit->probe->role;
  if (role == AP_PYTHON_NEW_POOL) {
    on_new_pool(hit, heap);
  } else if (role == AP_PYTHON_FREE_ARENA) {
    // The same function gives back the chunks that frames are kept in.
    if (hit->regs->dx != ARENA_BYTES) return false;
    forget_recent(heap);
    free_arena(hit->generation, hit->regs->si, ARENA_BYTES);
  } else if (role == AP_PYTHON_FREE_CODE) {
    __u64* freed = times_freed(hit->regs->di);
    if (freed) __sync_fetch_and_add(freed, 1);
  } else if (role == AP_PYTHON_START_COLLECTION) {
    start_pause(heap);
  } else {
    end_pause(hit, heap, 1);
    if (!was_full_collection(hit)) return false;
    forget_recent(heap);
    sweep_space(hit, POOLS);
  }
  return false;
}
