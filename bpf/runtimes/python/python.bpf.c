// Probes in CPython. Its allocator of small objects, pymalloc, is inlined in too many places to probe, so
// whole pools are counted instead. A pool is live from when a line needs it until it is taken again, its
// arena is given back, or a full collection finds it empty.
#include "bpf/runtimes/python/python_frames.bpf.h"

#include "bpf/collector/interpreter.bpf.h"

enum { POOLS = 0 };               // The only space.
enum { POOLS_IN_AN_ARENA = 64 };  // ARENA_SIZE / POOL_SIZE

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
  struct frame_walk* walk = begin_walk(&hit->caller, hit->regs->sp);
  if (!walk) return count_loss(&hit->caller, AP_LOST_THREAD_TABLE);
  if (!track_block(hit->generation, POOLS, block.address)) return;
  if (is_the_interpreter(hit)) walk_python_frames(walk);
  report_walked_block(hit, walk, &block);
}

__noinline int free_pool(__u32 generation, __u64 pool, __u64 end) {
  return pool < end && untrack_block(generation, POOLS, pool) && queue_update(generation, pool, 0);
}

__noinline int free_arena(__u32 generation, __u64 start, __u64 size) {
  const __u64 first = (start + AP_PYTHON_POOL_BYTES - 1) & ~(AP_PYTHON_POOL_BYTES - 1ULL);
#pragma nounroll
  for (__u64 i = 0; i < POOLS_IN_AN_ARENA; i++)
    free_pool(generation, first + i * AP_PYTHON_POOL_BYTES, start + size);
  return flush_updates(generation);
}

// A pool starts with pool_header.ref.count, the number of its blocks that are in use.
__noinline __u64 surviving_address(struct sweep* sweep, __u64 address) {
  return !sweep || (__u32)read_user_word(address) ? address : 0;
}

// A collection adds one to the count of the next older generation, and clears those of the rest.
static __always_inline bool was_full_collection(const struct hit* hit) {
  const struct ap_python_layout* layout = find_layout(hit->probe->layout);
  if (!layout) return false;
  const struct ap_python_offsets* at = &layout->at;
  const __u64 interpreter =
      read_user_word(hit->bias + layout->PyRuntime + at->PyRuntimeState.interpreters_main);
  return !(__u32)(read_user_word(interpreter + at->PyInterpreterState.gc_generations_1_count) |
                  read_user_word(interpreter + at->PyInterpreterState.gc_generations_2_count));
}

static __always_inline void walk_for_malloc(struct frame_walk* walk) { walk_python_frames(walk); }

static __always_inline bool on_hit(struct hit* hit) {
  enum { ARENA_BYTES = POOLS_IN_AN_ARENA * AP_PYTHON_POOL_BYTES };
  note_interpreter(hit);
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
