// What the probes in Ruby and in Python share.
#pragma once

#define AP_EXTRA_BYTES 8  // Their records are built by the walkers.
#include "bpf/collector/collector.bpf.h"
#include "bpf/collector/script.bpf.h"
#include "bpf/collector/script_probes.h"

// The daemon does this too, but hears of a new process too late for its first calls to malloc.
static __always_inline void note_interpreter(const struct hit* hit, enum ap_interpreter_kind kind) {
  struct ap_interpreter* interpreter = &hit->caller.process->interpreter;
  if (interpreter->kind) return;
  interpreter->bias = hit->bias;
  interpreter->allocator = hit->probe->allocator;
  for (int i = 0; i < AP_INTERPRETER_PLACES; i++) interpreter->places[i] = hit->probe->file[i];
  barrier();
  interpreter->kind = kind;
}

// A process can have a second interpreter in it, whose frames are then not walked.
static __always_inline bool is_the_interpreter(const struct hit* hit, enum ap_interpreter_kind kind) {
  const struct ap_interpreter* interpreter = &hit->caller.process->interpreter;
  return interpreter->kind == kind && interpreter->bias == hit->bias;
}

static __always_inline void report_script_block(const struct hit* hit, struct script_walk* walk,
                                                const struct ap_block* block) {
  walk->record.head.block = *block;
  if (!send_script_stack(&hit->caller, walk, hit->probe->allocator, 0))
    count_loss(&hit->caller, AP_LOST_ALLOCATION);
}

static __always_inline void sweep_space(const struct hit* hit, __u32 space) {
  struct sweep sweep = {.space = space};
  sweep_tracked(hit, &sweep);
}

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
