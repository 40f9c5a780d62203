// Probes in CPython. Its allocator of small objects, pymalloc, is inlined in too many places to probe, so
// where the gate does not see the objects, whole pools are counted instead. A pool is live from when it is
// needed until it is taken again, its arena is given back, or a sweep finds it empty.
#include "bpf/runtimes/python/python_types.bpf.h"

#include "bpf/collector/interpreter.bpf.h"

enum { POOLS = 0 };  // The only space.

// One short-lived object can take and return a pool in every turn of a loop, which is no growth. So the last
// few pools are remembered, and are not counted again.
enum { FIRST_RECENT_WORD = WORD_PAUSE_START + 1, END_RECENT_WORD = 8 };
enum { WORD_NEXT_SWEEP = END_RECENT_WORD };  // The time from which one is due.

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

static __always_inline void on_new_pool(struct hit* hit, struct ap_heap* heap, __u64 pool_bytes) {
  struct ap_block block = {.address = hit->regs->ax & -pool_bytes, .size = pool_bytes};
  if (!block.address || !note_recent(heap, block.address)) return;
  free_block(hit, POOLS, block.address);
  if (!sample(hit->caller.process, &block)) return;
  struct frame_walk* walk = begin_walk(&hit->caller, hit->regs->sp);
  if (!walk) return count_loss(&hit->caller, AP_LOST_THREAD_TABLE);
  if (!track_block(hit->generation, POOLS, block.address)) return;
  if (is_the_interpreter(hit)) walk_python_frames(walk);
  walk->record.head.type = AP_PYTHON_POOL;
  report_walked_block(hit, walk, &block);
}

__noinline int free_pool(__u32 generation, __u64 pool, __u64 end) {
  return pool < end && untrack_block(generation, POOLS, pool) && queue_update(generation, pool, 0);
}

__noinline int free_arena(__u32 generation, __u64 start, __u64 pool_bytes) {
  const __u64 first = (start + pool_bytes - 1) & -pool_bytes;
#pragma nounroll
  for (__u64 i = 0; i < AP_PYTHON_POOLS_IN_AN_ARENA; i++)
    free_pool(generation, first + i * pool_bytes, start + AP_PYTHON_POOLS_IN_AN_ARENA * pool_bytes);
  return flush_updates(generation);
}

// A pool starts with pool_header.ref.count, the number of its blocks that are in use.
__noinline __u64 surviving_address(struct sweep* sweep, __u64 address) {
  return !sweep || (__u32)read_user_word(address) ? address : 0;
}

// No probe sees a pool become empty. Sweeps find those, after each full collection, and otherwise as often as
// a two-hundredth of the process's time allows.
static __always_inline void sweep_if_due(const struct hit* hit, struct ap_heap* heap) {
  enum { REST_FOR_EACH_NANO = 200, LEAST_REST_NANOS = 10 * 1000 * 1000 };
  const __u64 start = bpf_ktime_get_ns();
  if (start < heap->words[WORD_NEXT_SWEEP]) return;
  forget_recent(heap);
  sweep_space(hit, POOLS);
  heap->words[WORD_NEXT_SWEEP] = start + LEAST_REST_NANOS + (bpf_ktime_get_ns() - start) * REST_FOR_EACH_NANO;
}

static __always_inline void walk_for_malloc(struct frame_walk* walk, const struct walk_request* request) {
  // A page fault can come between an allocation and the writing of its type.
  const bool is_from_table = request->allocator == AP_OBJECT_ALLOCATOR;
  if (is_from_table || (!is_page_source(request->allocator) && !is_latest_block_blank(walk))) {
    send_latest_block();
    walk->own.is_latest_from_table = is_from_table;
    walk->own.latest_block = request->address;
  }
  walk_python_frames(walk);
}

static __always_inline void on_release(const struct caller* caller, __u64 address) {
  const struct frame_walk* walk = current_walk();
  if (!walk || !walk->own.latest_block || (address && address != walk->own.latest_block)) return;
  if (begin_walk(caller, 0)) send_latest_block();
}

static __always_inline bool on_hit(struct hit* hit) {
  enum { OLDEST_GENERATION = 2 };
  note_interpreter(hit);
  struct ap_heap* heap = heap_of(hit);
  const struct ap_python_layout* layout = find_layout(hit->probe->layout);
  if (!heap || !layout) return false;
  const __u32 role = hit->probe->role;
  if (role == AP_PYTHON_FREE_CODE) {
    __u64* freed = times_freed(hit->regs->di);
    if (freed) __sync_fetch_and_add(freed, 1);
  } else if (role == AP_PYTHON_FREE_ARENA) {
    // The same function gives back the chunks that frames are kept in.
    if (hit->regs->dx != (__u64)AP_PYTHON_POOLS_IN_AN_ARENA * layout->pool_bytes) return false;
    forget_recent(heap);
    free_arena(hit->generation, hit->regs->si, layout->pool_bytes);
  } else if (role == AP_PYTHON_START_COLLECTION) {
    if ((__u32)hit->regs->si == OLDEST_GENERATION) heap->words[WORD_NEXT_SWEEP] = 0;
    start_pause(heap);
  } else {
    if (role == AP_PYTHON_END_COLLECTION) end_pause(hit, heap, 1);
    sweep_if_due(hit, heap);
    if (role == AP_PYTHON_NEW_POOL) on_new_pool(hit, heap, layout->pool_bytes);
  }
  return false;
}
