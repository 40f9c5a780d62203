// Samples a busy program's small blocks with hardware watchpoints, which the daemon keeps on random words of
// the minor heap. A block is seen if one of the words that are written as it is made is watched.
#pragma once

#include "bpf/runtimes/ocaml/ocaml_report.bpf.h"

// The kernel's context for a program on a perf event.
struct watch_context {
  struct pt_regs regs;
  __u64 sample_period;
  __u64 address;
};

enum progress { ALLOCATED_UP_TO_HERE, COLLECTING, WATCHED_WORD_WRITTEN };

// Tells the daemon where the program is, so that it can move the watchpoints; see
// daemon/runtimes/ocaml/watch_plan.h.
__noinline int report_progress(__u64 state, __u64 what, __u64 word) {
  // What a hit and waking the daemon cost the program, in uprobes.
  enum { HIT_TRAPS = 6, WAKE_TRAPS = 6 };
  struct caller caller = {};
  struct ap_heap* heap = find_caller(&caller) ? find_heap(caller.process->generation) : NULL;
  if (!heap) return 0;
  struct ap_watch_report* report = NULL;
  if (ring_is_below(caller.globals, FREES_BELOW)) report = bpf_ringbuf_reserve(&ring, sizeof *report, 0);
  if (!report) {
    count_loss(&caller, AP_LOST_ALLOCATION);
    return 0;
  }
  fill_header(&report->header, &caller, (enum ap_event_kind)AP_SAMPLER_REPORT, heap->allocator);
  const __u64 now = report->header.time;
  report->heap_start = heap->words[WATCHED_HEAP] = read_user_word(state + YOUNG_ALLOC_START);
  report->heap_end = read_user_word(state + YOUNG_ALLOC_END);
  report->cycle = read_user_word(state + STAT_MINOR_COLLECTIONS);
  report->is_hit = what == WATCHED_WORD_WRITTEN;
  report->position = report->is_hit ? word : read_user_word(state + YOUNG_PTR);
  report->cycle_bytes = 0;
  if (what == COLLECTING) {
    // The next cycle is announced now, so that the watchpoints can move during the collection.
    report->cycle++;
    report->cycle_bytes = report->heap_end - report->position;
    report->position = report->heap_end;
    if (heap->words[CYCLE_BEGAN]) heap->words[CYCLE_NANOS] = now - heap->words[CYCLE_BEGAN];
    heap->words[CYCLE_BEGAN] = now;
  }
  report->cycle_nanos = heap->words[CYCLE_NANOS];
  const bool wakes =
      !ap_is_hurried(report->cycle_nanos) || now - heap->words[WOKE_DAEMON_AT] > AP_SHORTEST_WATCH_NANOS;
  if (wakes) heap->words[WOKE_DAEMON_AT] = now;
  submit(caller.globals, report, wakes);
  caller.allocator = heap->allocator;
  count_traps(&caller, (what == WATCHED_WORD_WRITTEN ? HIT_TRAPS : 0) + (wakes ? WAKE_TRAPS : 0));
  return 0;
}

static __always_inline void watch(const struct hit* hit, struct ap_heap* heap) {
  heap->words[WATCH_PROBE] = key_of_hit(hit->regs);
  heap->words[WATCH_BIAS] = hit->bias;
  report_progress(variable(hit, AP_OCAML_STATE), ALLOCATED_UP_TO_HERE, 0);
}

// From now on the watchpoints count, and the limit checks do not.
static __always_inline void hand_over(const struct hit* hit, struct ap_heap* heap) {
  heap->words[WATCH_HITS] = send_urgently(hit, AP_OCAML_CHECKS_UNUSED, 0, 0, 0);
}

// The adaptive interval stays 0 through a first burst, and then follows the rate of allocation.
static __always_inline void watch_if_busy(const struct hit* hit, struct ap_heap* heap) {
  // At a few small blocks to a sample, most traps are wasted.
  enum { BUSY_INTERVAL = 256 };
  const struct ap_process* process = hit->caller.process;
  if (heap->words[WATCH_PROBE] || !(process->settings.flags & AP_ADAPTIVE) ||
      process->pace.interval < BUSY_INTERVAL)
    return;
  watch(hit, heap);
}

struct site_search {
  __u64 ip, first_stub, last_stub;
  __u64 return_address;
};

// Blocks are filled in straight after the limit check, or the call of a stub, that made room for them.
static long look_back(__u32 distance, struct site_search* search) {
  // COMPARE is `cmp (%r14),%r15`: the allocation pointer against young_limit.
  enum { COMPARE = 0x3e3b4d, SHORT_JB = 0x72, NEAR_JB = 0x820f, CALL = 0xe8, CALL_BYTES = 5 };
  const __u64 at = search->ip - CALL_BYTES - distance, code = read_user_word(at);
  if ((code & 0xffffffff) == (COMPARE | SHORT_JB << 24)) {
    search->return_address = at + 5 + (__s8)(code >> 32) + CALL_BYTES;
  } else if ((code & 0xffffffffff) == (COMPARE | (__u64)NEAR_JB << 24)) {
    search->return_address = at + 9 + (__s32)read_user_word(at + 5) + CALL_BYTES;
  } else if ((code & 0xff) == CALL) {
    const __u64 callee = at + CALL_BYTES + (__s32)(code >> 8);
    if (callee >= search->first_stub && callee <= search->last_stub) search->return_address = at + CALL_BYTES;
  }
  return search->return_address != 0;
}

struct watched_block {
  __u64 word;
  __u64 start, bytes, type;  // `bytes` is 0 until it is found.
  __u64 written_bytes;       // How much of it is sure to be written when it is made.
  __u64 count_address;
};

static long find_among_combined(__u32 index, struct watched_block* block) {
  const __u64 bytes = native_block_bytes(block->count_address, index);
  if (block->word - block->start >= bytes) {
    block->start += bytes;
    return 0;
  }
  block->written_bytes = block->bytes = bytes;
  block->type = AP_OCAML_NATIVE_BLOCK | index;
  return 1;
}

static __always_inline void find_native_block(struct watched_block* block, struct origin* origin,
                                              const struct hit* hit, const struct pt_regs* regs) {
  // The code that fills the largest young block takes under 32 bytes for each of its 256 words.
  enum { LONGEST_FILLING = 8192 };
  block->start = regs->r15;
  if (block->word - block->start >= LARGEST_YOUNG_BYTES) return;
  struct site_search search = {regs->ip, address_of(hit, AP_OCAML_FIRST_STUB),
                               address_of(hit, AP_OCAML_LAST_STUB), 0};
  bpf_loop(LONGEST_FILLING, look_back, &search, 0);
  origin->stack.pc = search.return_address;
  origin->stack.sp = regs->sp;
  block->count_address = block_count_at(hit, search.return_address);
  bpf_loop(read_user_byte(block->count_address), find_among_combined, block, 0);
}

// C code writes the header first. It may leave the rest of a block without pointers as it is, but for the
// last word of a string.
static __always_inline void find_c_block(struct watched_block* block, const struct origin* origin) {
  block->start = read_user_word(origin->state + YOUNG_PTR);
  const __u64 header = read_user_word(block->start), bytes = bytes_of(header),
              into = block->word - block->start;
  if (into >= bytes || bytes > LARGEST_YOUNG_BYTES) return;
  block->type = header & 0xff;
  block->written_bytes = block->type < NO_SCAN_TAG ? bytes : block->type == STRING_TAG ? 16 : 8;
  if (block->type < NO_SCAN_TAG || into == 0 || (block->type == STRING_TAG && into == bytes - 8))
    block->bytes = bytes;
}

SEC("perf_event")
int on_watchpoint(struct watch_context* context) {
  struct hit hit = {};
  if (!find_caller(&hit.caller)) return 0;
  hit.generation = hit.caller.process->generation;
  struct ap_heap* heap = heap_of(&hit);
  if (!heap || is_allocator_paused(hit.caller.process, heap->allocator)) return 0;
  hit.probe = find_probe(heap->words[WATCH_PROBE]);
  hit.bias = heap->words[WATCH_BIAS];
  if (!hit.probe) return 0;
  struct origin origin = {.space = YOUNG};
  struct watched_block block = {.word = context->address};
  begin_origin(&origin, &hit, heap);
  if (read_user_word(origin.state + IN_MINOR_COLLECTION)) return 0;
  report_progress(origin.state, WATCHED_WORD_WRITTEN, block.word);
  if (!heap->words[WATCH_HITS]) {
    // This block may have been through a limit check already.
    hand_over(&hit, heap);
    return 0;
  }

  const bool in_code = is_in_code(&hit, context->regs.ip);
  if (in_code && !origin.is_bytecode) {
    find_native_block(&block, &origin, &hit, &context->regs);
  } else {
    find_c_block(&block, &origin);
  }
  if (!block.bytes || block.start == heap->words[UNMARSHALLING] ||
      is_tracked(hit.generation, YOUNG, block.start + 8))
    return 0;
  if (in_code && origin.is_bytecode) take_interpreter_registers(&origin, &hit, &context->regs);
  report_ocaml_block(&origin, block.start + 8, block.bytes, block.type, block.written_bytes);
  return 0;
}
