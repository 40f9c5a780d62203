// The programs of a runtime that is an interpreter: those of collector.bpf.h for its own objects, and the
// walkers that add its frames to the stacks of other allocators (see bpf/core/walker_slots.bpf.h). The
// runtime includes its frame walker, then this, and defines walk_for_malloc() and on_release() beside
// on_hit().
#pragma once

#define AP_EXTRA_BYTES 8  // An interpreter's records are built in its walk, so the detail needs no room.
#include "bpf/collector/collector.bpf.h"
#include "bpf/collector/frame_walk.bpf.h"

// Walks the current thread's frames for a block that another allocator is giving.
static __always_inline void walk_for_malloc(struct frame_walk* walk, const struct walk_request* request);
// Another allocator is about to free or resize the block at `address`, or some block if that is 0.
static __always_inline void on_release(const struct caller* caller, __u64 address);

static __always_inline int add_frames(void) {
  struct caller caller = {};
  const struct walk_request* request = current_walk_request();
  if (!request || !find_caller(&caller)) return 0;
  if (!request->allocator) {
    on_release(&caller, request->address);
    return 0;
  }
  struct frame_walk* walk = begin_walk(&caller, request->sp);
  if (!walk) return 0;
  walk_for_malloc(walk, request);
  if (!walk->count && walk->record.stack.result <= AP_WALK_NO_THREAD) return 0;
  walk->record.head.block = (struct ap_block){.address = request->address};
  if (!send_frames(&caller, walk, request->allocator, AP_STACK_FOLLOWS))
    __sync_fetch_and_add(&caller.globals->shortened_stacks, 1);
  return 0;
}

// A walker must have the type of the program that calls it, so the daemon loads one copy for each kind: perf
// uprobes, multi-links, sessions, tracepoints and faults. The question mark keeps it from being loaded with
// the probes.
#define WALKER_COPY(name)                  \
  SEC("?uprobe") int name(void* context) { \
    (void)context;                         \
    return add_frames();                   \
  }

WALKER_COPY(walker_0)
WALKER_COPY(walker_1)
WALKER_COPY(walker_2)
WALKER_COPY(walker_3)
WALKER_COPY(walker_4)

// The daemon also names a process's interpreter, but hears of a new process too late for its first mallocs.
static __always_inline void note_interpreter(const struct hit* hit) {
  struct ap_interpreter* interpreter = &hit->caller.process->interpreter;
  if (interpreter->walker_slot) return;
  interpreter->bias = hit->bias;
  interpreter->allocator = hit->probe->allocator;
  interpreter->layout = hit->probe->layout;
  barrier();
  interpreter->walker_slot = hit->probe->walker_slot;
}

// A process can have a second interpreter in it, whose frames are then not walked.
static __always_inline bool is_the_interpreter(const struct hit* hit) {
  const struct ap_interpreter* interpreter = &hit->caller.process->interpreter;
  return interpreter->walker_slot == hit->probe->walker_slot && interpreter->bias == hit->bias;
}

// Reports one of the interpreter's own blocks, with the frames that `walk` has taken and no native stack.
static __always_inline void report_walked_block(const struct hit* hit, struct frame_walk* walk,
                                                const struct ap_block* block) {
  walk->record.head.block = *block;
  if (!send_frames(&hit->caller, walk, hit->probe->allocator, 0))
    count_loss(&hit->caller, AP_LOST_ALLOCATION);
}

// The first of a heap's words is used here. The rest are the runtime's.
enum { WORD_PAUSE_START };

static __always_inline void start_pause(struct ap_heap* heap) {
  heap->words[WORD_PAUSE_START] = bpf_ktime_get_ns();
}

static __always_inline void end_pause(const struct hit* hit, struct ap_heap* heap, __u64 collections) {
  const __u64 start = heap->words[WORD_PAUSE_START];
  heap->words[WORD_PAUSE_START] = 0;
  if (start) report_pause(hit, bpf_ktime_get_ns() - start, collections);
}

static __always_inline void on_hit_return(struct hit* hit) { (void)hit; }
