// Probes on the runtime of OCaml 4.13. Small blocks are made inline, so each check of the minor heap's limit
// has a probe until the program gets busy, when watchpoints take over (ocaml_watch.bpf.h).
#include "bpf/runtimes/ocaml/ocaml_collections.bpf.h"
#include "bpf/runtimes/ocaml/ocaml_watch.bpf.h"

enum { CARRY_FLAG = 1 };

// Blocks that lie end to end.
struct block_run {
  struct origin origin;
  __u64 at, end;
  __u64 count_address;
};

static long report_combined_block(__u32 index, struct block_run* run) {
  const __u64 bytes = native_block_bytes(run->count_address, index);
  report_ocaml_block(&run->origin, run->at + 8, bytes, AP_OCAML_NATIVE_BLOCK | index, 0);
  run->at += bytes;
  return 0;
}

static long report_unmarshalled_block(__u32 index, struct block_run* run) {
  (void)index;
  if (run->at >= run->end) return 1;
  const __u64 header = read_user_word(run->at);
  report_ocaml_block(&run->origin, run->at + 8, bytes_of(header), header & 0xff, 0);
  run->at += bytes_of(header);
  return 0;
}

static __always_inline void on_native_check(const struct hit* hit, struct block_run* run) {
  const struct pt_regs* regs = hit->regs;
  struct ap_ocaml_stack* stack = &run->origin.stack;
  if (hit->probe->role == AP_OCAML_NATIVE_CHECK) {
    stack->pc = hit->probe->own[0] + hit->bias;
    stack->sp = regs->sp;
    run->count_address = hit->probe->own[1] + hit->bias;
    if (hit->probe->own[2]) {
      report_ocaml_block(&run->origin, regs->r15 + 8, hit->probe->own[2], AP_OCAML_NATIVE_BLOCK, 0);
      return;
    }
  } else {
    stack->pc = read_user_word(regs->sp);
    stack->sp = regs->sp + 8;
    // Code from Dynlink has no probes of its own, and comes here only when the minor heap is full.
    if (!is_in_code(hit, stack->pc)) return;
    run->count_address = block_count_at(hit, stack->pc);
  }
  run->at = regs->r15;
  bpf_loop(read_user_byte(run->count_address), report_combined_block, run, 0);
}

static __always_inline void on_c_check(const struct hit* hit, struct ap_heap* heap, struct origin* origin) {
  if (origin->is_bytecode && is_in_code(hit, hit->regs->ip))
    take_interpreter_registers(origin, hit, hit->regs);
  if (hit->probe->role == AP_OCAML_INTERPRETER_LARGE) {
    heap->words[LARGE_PC] = origin->stack.pc;
    heap->words[LARGE_SP] = origin->stack.sp;
    return;
  }
  const __u64* formula = hit->probe->own;
  const __u32 header = formula[0] + register_value(hit->regs, formula[1]) * (formula[1] >> 32) +
                       register_value(hit->regs, formula[2]) * (formula[2] >> 32);
  report_ocaml_block(origin, read_user_word(origin->state + YOUNG_PTR) + 8, bytes_of(header), header & 0xff,
                     0);
}

static __always_inline void on_check(const struct hit* hit, struct ap_heap* heap, struct block_run* run) {
  // The request is repeated seldom enough not to fill the ring while the daemon acts on it.
  enum { HITS_BEFORE_REPEATING = 4096 };
  const __u32 role = hit->probe->role;
  if (role != AP_OCAML_INTERPRETER_LARGE && heap->words[WATCH_HITS]) {
    // Any new probe on the file brings back the breakpoints that the daemon has taken out.
    if (++heap->words[WATCH_HITS] % HITS_BEFORE_REPEATING == 0)
      send_urgently(hit, AP_OCAML_CHECKS_UNUSED, 0, 0, 0);
    return;
  }
  watch_if_busy(hit, heap);
  const bool is_jump =
      role == AP_OCAML_NATIVE_CHECK || role == AP_OCAML_STUB_CHECK || role == AP_OCAML_C_CHECK;
  if (is_jump && (hit->regs->flags & CARRY_FLAG)) return;
  if (role < AP_OCAML_C_CHECK) {
    on_native_check(hit, run);
  } else {
    on_c_check(hit, heap, &run->origin);
  }
}

static __always_inline void on_large(const struct hit* hit, struct ap_heap* heap, struct origin* origin) {
  origin->space = OLD;
  origin->stack.pc = heap->words[LARGE_PC];
  origin->stack.sp = heap->words[LARGE_SP];
  origin->stack.in_interpreter = origin->stack.sp != 0;
  heap->words[LARGE_PC] = heap->words[LARGE_SP] = 0;
  const __u64 block = hit->regs->di, header = read_user_word(block - 8);
  report_ocaml_block(origin, block, bytes_of(header), header & 0xff, 0);
}

static __always_inline void on_unmarshalled(const struct hit* hit, struct block_run* run) {
  const __u64 state = run->origin.state;
  run->at = hit->regs->di;
  run->end = hit->regs->si;
  const bool is_young = run->at >= read_user_word(state + YOUNG_ALLOC_START) &&
                        run->at < read_user_word(state + YOUNG_ALLOC_END);
  run->origin.space = is_young ? YOUNG : OLD;
  // One bpf_loop() takes at most 2^23 turns.
  for (int round = 0; round < 8; round++) bpf_loop(1 << 23, report_unmarshalled_block, run, 0);
  if (run->at < run->end) count_loss(&hit->caller, AP_LOST_ALLOCATION);
}

static __always_inline void on_minor_heap_empty(const struct hit* hit, struct ap_heap* heap) {
  heap->words[UNMARSHALLING] = 0;
  if (hit->probe->own[0] && !heap->words[WATCH_HITS]) hand_over(hit, heap);
  if (!heap->words[WATCH_PROBE] && !heap->words[WATCH_HITS]) return;
  if (heap->words[WATCHED_HEAP] != read_user_word(variable(hit, AP_OCAML_STATE) + YOUNG_ALLOC_START))
    watch(hit, heap);
}

// A pause within another is part of it, and an empty minor heap is not collected.
static __always_inline bool begin_pause(struct hit* hit, const struct ap_heap* heap) {
  const __u64 state = variable(hit, AP_OCAML_STATE);
  const bool is_minor = hit->probe->role == AP_OCAML_MINOR_PAUSE;
  if (is_minor && read_user_word(state + YOUNG_PTR) == read_user_word(state + YOUNG_ALLOC_END)) return false;
  if (heap->words[WATCH_PROBE]) report_progress(state, is_minor ? COLLECTING : ALLOCATED_UP_TO_HERE, 0);
  const struct awaited_calls* outer = of_this_thread(&awaited);
  hit->saved[0] = bpf_ktime_get_ns();
  return outer && !outer->depth;
}

static __always_inline bool on_hit(struct hit* hit) {
  struct ap_heap* heap = heap_of(hit);
  if (!heap) return false;
  const __u32 role = hit->probe->role;
  if (role == AP_OCAML_MINOR_PAUSE || role == AP_OCAML_MAJOR_PAUSE) return begin_pause(hit, heap);
  if (role == AP_OCAML_PROMOTED || role == AP_OCAML_MARKED) {
    struct sweep sweep = {.space = role == AP_OCAML_PROMOTED ? YOUNG : OLD, .to_space = OLD};
    sweep_tracked(hit, &sweep);
    if (role == AP_OCAML_MARKED) report_pause(hit, 0, 1);
  } else if (role == AP_OCAML_COMPACTING) {
    replay_compaction(hit);
  } else if (role == AP_OCAML_MINOR_HEAP_EMPTY) {
    on_minor_heap_empty(hit, heap);
  } else {
    struct block_run run = {};
    begin_origin(&run.origin, hit, heap);
    if (role <= AP_OCAML_LAST_CHECK) on_check(hit, heap, &run);
    if (role == AP_OCAML_LARGE) on_large(hit, heap, &run.origin);
    if (role == AP_OCAML_UNMARSHALLING)
      heap->words[UNMARSHALLING] = read_user_word(run.origin.state + YOUNG_PTR);
    if (role == AP_OCAML_UNMARSHALLED) on_unmarshalled(hit, &run);
    if (role == AP_OCAML_BIGARRAY) report_ocaml_block(&run.origin, 0, 0, AP_OCAML_BIGARRAY_STACK, 0);
  }
  return false;
}

// Only calls from C have return probes: the collector looks up the return addresses of OCaml code.
static __always_inline void on_hit_return(struct hit* hit) {
  report_pause(hit, bpf_ktime_get_ns() - hit->saved[0], hit->probe->role == AP_OCAML_MINOR_PAUSE);
}
