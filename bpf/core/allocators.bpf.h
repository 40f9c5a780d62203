// Probes on malloc-like functions. Frees are reported at entry and allocations at return, so the ring's order
// is one in which the program could have seen them.
#pragma once

#include "bpf/core/reports.bpf.h"
#include "bpf/core/size_hints.h"
#include "bpf/core/stack.bpf.h"
#include "bpf/core/strata.bpf.h"

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 16384);
  __type(key, __u64);
  __type(value, struct ap_probe);
} probes SEC(".maps");

// A call whose return is awaited.
struct call {
  __u64 sp;              // Where its return address is.
  __u64 return_address;  // Only with AP_RETURNS_PROBED, which leaves it in place.
  __u64 result_pointer;
  struct ap_block block;
  __u8 allocator;
  __u8 flags;  // Its probe's.
  bool sampled;
};

// There is more than one only when a signal handler interrupts the allocator and allocates.
enum { MAX_CALLS = 4 };
struct thread_calls {
  __u64 depth;
  __u8 last_allocator;
  struct call calls[MAX_CALLS];
};

THREAD_STORAGE(struct thread_calls, threads);

static __always_inline struct thread_calls* current_calls(void) {
  return bpf_task_storage_get(&threads, bpf_get_current_task_btf(), NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

static __always_inline struct thread_calls* existing_calls(void) {
  return bpf_task_storage_get(&threads, bpf_get_current_task_btf(), NULL, 0);
}

static __always_inline struct call* call_at(struct thread_calls* thread, __u64 depth) {
  barrier_var(depth);
  return &thread->calls[depth & (MAX_CALLS - 1)];
}

// What a return probe puts in place of a return address.
static __always_inline __u64 trampoline(void) {
  const struct task_struct* task = (void*)bpf_get_current_task();
  return BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr);
}

// False once longjmp or an exception has abandoned the call: until then, its return address is the kernel's
// trampoline or, with AP_RETURNS_PROBED, what it was.
static __always_inline bool is_under_way(const struct call* call, __u64 sp) {
  const __u64 word = read_user_word(call->sp);
  if (call->flags & AP_RETURNS_PROBED) {
    if (sp > call->sp) return false;
    if (word == call->return_address) return true;
  }
  return word == trampoline();
}

// The call that the thread is in, if any. Forgets those that have ended unseen.
static __always_inline const struct call* innermost_call(struct thread_calls* thread, __u64 sp) {
  for (int i = 0; i < MAX_CALLS && thread->depth; i++, thread->depth--) {
    const struct call* call = call_at(thread, thread->depth - 1);
    // After a throw or a tail jump alike, a new call in the same place takes over.
    const bool is_replaced = call->flags & AP_RETURNS_PROBED && call->sp == sp;
    if (!is_replaced && is_under_way(call, sp)) return call;
  }
  return NULL;
}

static __always_inline bool is_inside_pool(__u64 sp) {
  struct thread_calls* thread = existing_calls();
  const struct call* outer = thread ? innermost_call(thread, sp) : NULL;
  return outer && outer->flags & AP_POOL;
}

// Whether the allocator itself, or a pool on top of it, made this call.
static __always_inline bool is_nested(struct thread_calls* thread, const struct pt_regs* regs,
                                      const struct ap_probe* probe) {
  enum { SMALLEST_SIGNAL_FRAME = 1024 };
  const struct call* outer = innermost_call(thread, regs->sp);
  if (!outer) return false;
  if (outer->flags & AP_POOL || outer->sp == regs->sp) return true;  // The second is a tail jump.
  if (outer->sp - regs->sp >= SMALLEST_SIGNAL_FRAME) return false;
  const __u64 word = read_user_word(regs->sp), into_code = word - (regs->ip - probe->code_before);
  // The second is a tail jump from a nested call, whose return probe has hidden where it came from.
  return into_code < (__u64)probe->code_before + probe->code_after || word == trampoline();
}

// False if the size overflows, in which case the call fails.
static __always_inline bool requested_size(const struct pt_regs* regs, const struct ap_probe* probe,
                                           __u64* size) {
  *size = argument(regs, probe->size_argument) + probe->fixed_size;
  if (probe->count_argument) {
    const __u64 count = argument(regs, probe->count_argument);
    __u64 largest = ~0ULL;
    barrier_var(largest);  // Or the compiler asks for a 128-bit multiplication.
    if (count && *size > largest / count) return false;
    *size *= count;
  }
  if (probe->flags & AP_WHOLE_PAGES) *size = (*size + PAGE_BYTES - 1) & ~(__u64)(PAGE_BYTES - 1);
  return true;
}

static __always_inline __u64 requested_alignment(const struct pt_regs* regs, const struct ap_probe* probe) {
  if (probe->alignment_argument == AP_PAGE_ALIGNED) return PAGE_BYTES;
  const __u64 given = argument(regs, probe->alignment_argument);
  return probe->flags & AP_LOG_ALIGNMENT ? 1ULL << (given & 63) : given;
}

static long measure_piece(__u32 index, struct ap_block* block) {
  char piece[64];
  const long bytes = bpf_probe_read_user_str(piece, sizeof piece, (const char*)block->address + block->size);
  (void)index;
  if (bytes <= 0) return 1;
  block->size += bytes - 1;
  return bytes < (long)sizeof piece;
}

// The copy is measured, since the original may not be in memory yet. Returns whether it is sampled.
__noinline int sample_string(struct ap_block* block) {
  if (!block) return 0;
  struct ap_block string = {.address = block->address};
  bpf_loop(1 << 23, measure_piece, &string, 0);
  block->size = string.size + 1;
  return sample_in_stratum(block);
}

static __always_inline void report_call(struct pt_regs* regs, const struct caller* caller,
                                        const struct call* call, __u32 where) {
  struct ap_block block = call->block;
  block.address = regs->ax;
  if (call->result_pointer) block.address = (int)regs->ax == 0 ? read_user_word(call->result_pointer) : 0;
  if (call->flags & AP_RETURNS_SIZE) {
    block.address = regs->ax >= block.size ? block.old_address : 0;
    block.alignment = regs->ax | AP_SIZE_IS_GIVEN;
  }
  if (call->flags & AP_RETURNS_STRING && !(block.address && sample_string(&block))) return;
  // Some allocators answer a resize to nothing with an empty block.
  const bool only_frees = block.old_address && block.size == 0 && !(call->flags & AP_RETURNS_SIZE);
  if (block.address && call->sampled && !only_frees) {
    emit_allocation(regs, caller, &block, call->allocator | where);
  } else if (block.old_address && (block.address || only_frees)) {
    emit_free(caller, call->allocator, block.old_address, block.started);
  }
}

// The innermost call of this kind whose return address is at `sp`.
static __always_inline struct call* take_returning_call(struct thread_calls* thread, __u64 sp, __u8 kind) {
  for (__u64 depth = MAX_CALLS; depth > 0; depth--) {
    struct call* call = &thread->calls[depth - 1];
    if (depth <= thread->depth && call->sp == sp && (call->flags & AP_RETURNS_PROBED) == kind) {
      thread->depth = depth - 1;
      return call;
    }
  }
  return NULL;
}

// Other functions may share this instruction, and a call that threw has left its record behind.
static __always_inline void leave_by_instruction(struct pt_regs* regs, const struct caller* caller,
                                                 bool returns) {
  struct thread_calls* thread = current_calls();
  const struct call* call = thread ? take_returning_call(thread, regs->sp, AP_RETURNS_PROBED) : NULL;
  if (call && returns && is_under_way(call, regs->sp)) report_call(regs, caller, call, AT_RET_INSTRUCTION);
}

// Returns whether the call's return is wanted.
static __always_inline bool enter(struct pt_regs* regs, void* walkers, bool may_allocate) {
  struct caller caller = {.walkers = walkers};
  if (!find_caller(&caller)) return false;
  const __u64 key = ap_probe_key(bpf_get_attach_cookie(regs), regs->ip);
  const struct ap_probe* probe = bpf_map_lookup_elem(&probes, &key);
  if (!probe || !(probe->route & caller.process->settings.routes)) return false;
  if (!count_entry(&caller, probe->allocator, regs->ip, probe->flags & AP_SINGLE_STEPPED ? 2 : 1))
    return false;

  if (probe->role == AP_ROLE_REPORT_ALLOCATION || probe->role == AP_ROLE_REPORT_FREE) {
    emit_reported(regs, &caller, probe);
    return false;
  }
  const __u64 address = argument(regs, probe->address_argument);
  if (address) before_release(regs, &caller, address);
  if (probe->role == AP_ROLE_FREE) {
    if (address) emit_free(&caller, probe->allocator, address, ~0ULL);
    // A catch frees its exception, and so clears away the calls that threw, however deep they were.
    struct thread_calls* thread = existing_calls();
    if (thread) innermost_call(thread, regs->sp);
    return false;
  }
  if (probe->role == AP_ROLE_RELEASE_HEAP) {
    if (!emit_report(&caller, AP_HEAP_RELEASED, 0)) count_loss(&caller, AP_LOST_FREE);
    return false;
  }
  if (probe->role == AP_ROLE_RETURN || probe->role == AP_ROLE_HAND_OVER) {
    // The kernel steps over the `ret`, and takes its second trap at the caller.
    if (probe->role == AP_ROLE_RETURN) caller.process->costly.last_return = read_user_word(regs->sp);
    leave_by_instruction(regs, &caller, probe->role == AP_ROLE_RETURN);
    return false;
  }
  const bool keeps_return_address = probe->flags & AP_RETURNS_PROBED;
  if (!may_allocate && !keeps_return_address) return false;

  struct thread_calls* thread = current_calls();
  if (thread) thread->last_allocator = probe->allocator;
  if (thread && is_nested(thread, regs, probe)) return false;
  if (!thread || thread->depth >= MAX_CALLS) {
    count_loss(&caller, AP_LOST_THREAD_TABLE);
    return false;
  }
  struct call* call = call_at(thread, thread->depth);
  if (!requested_size(regs, probe, &call->block.size)) return false;
  choose_stratum(&call->block, regs->sp);
  call->sampled = probe->flags & AP_RETURNS_STRING ||
                  (probe->role != AP_ROLE_BACK_POOL && sample_in_stratum(&call->block));
  if (!call->sampled && !address && probe->flags & AP_LEAF) return false;

  call->sp = regs->sp;
  call->result_pointer = argument(regs, probe->result_argument);
  call->return_address = keeps_return_address ? read_user_word(regs->sp) : 0;
  call->allocator = probe->allocator;
  call->flags = probe->flags;
  call->block.alignment = requested_alignment(regs, probe);
  call->block.old_address = address;
  call->block.started = address ? bpf_ktime_get_ns() : 0;
  thread->depth++;
  return !keeps_return_address;
}

static __always_inline void leave(struct pt_regs* regs, void* walkers) {
  struct caller caller = {.walkers = walkers};
  if (!find_caller(&caller)) return;
  struct thread_calls* thread = current_calls();
  if (!thread) return count_loss(&caller, AP_LOST_THREAD_TABLE);
  const struct call* call = take_returning_call(thread, regs->sp - 8, 0);
  // Without sessions, an unsampled call's return traps too. It is charged to the allocator last entered.
  const __u8 allocator = call ? call->allocator : thread->last_allocator;
  if (count_return(&caller, allocator, regs->ip) && call) report_call(regs, &caller, call, AT_RETURN);
}

WALKER_TABLE(on_entry);
WALKER_TABLE(on_return);
WALKER_TABLE(on_linked_entry);
WALKER_TABLE(on_session);

// For perf events. Returning 0 keeps the event from being recorded as well.
SEC("uprobe")
int on_entry(struct pt_regs* regs) {
  enter(regs, &on_entry_walkers, true);
  return 0;
}

SEC("uprobe")
int on_return(struct pt_regs* regs) {
  leave(regs, &on_return_walkers);
  return 0;
}

// For multi-links. These probes need no return, and may sit where a return probe would wreck the stack.
SEC("uprobe")
int on_linked_entry(struct pt_regs* regs) {
  enter(regs, &on_linked_entry_walkers, false);
  return 0;
}

// Runs at entry and, unless it returns 1 there, at return.
SEC("uprobe")
int on_session(struct pt_regs* regs) {
  if (bpf_get_func_ip(regs) == regs->ip) return enter(regs, &on_session_walkers, true) ? 0 : 1;
  leave(regs, &on_session_walkers);
  return 0;
}
