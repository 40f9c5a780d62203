// Probes on malloc-like functions. Frees are reported at entry and allocations at return, so the ring's order
// is one in which the program could have seen them.
#pragma once

#include "bpf/reports.bpf.h"
#include "bpf/sample.bpf.h"
#include "bpf/stack.bpf.h"

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 16384);
  __type(key, __u64);
  __type(value, struct ap_probe);
} probes SEC(".maps");

// A call whose return is awaited.
struct call {
  __u64 sp;  // Where its return address is.
  __u64 result_pointer;
  struct ap_block block;
  __u8 allocator;
  bool sampled;
};

// There is more than one only when a signal handler interrupts the allocator and allocates.
enum { MAX_CALLS = 4 };
struct thread_calls {
  __u64 depth;
  struct call calls[MAX_CALLS];
};

struct {
  __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __type(key, int);
  __type(value, struct thread_calls);
} threads SEC(".maps");

static __always_inline struct thread_calls* current_calls(void) {
  return bpf_task_storage_get(&threads, bpf_get_current_task_btf(), NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

static __always_inline struct call* call_at(struct thread_calls* thread, __u64 depth) {
  barrier_var(depth);
  return &thread->calls[depth & (MAX_CALLS - 1)];
}

// Whether the allocator itself made this call. Also forgets calls that longjmp abandoned: a live one still
// has the kernel's trampoline for a return address.
static __always_inline bool is_nested(struct thread_calls* thread, const struct pt_regs* regs,
                                      const struct ap_probe* probe) {
  enum { SMALLEST_SIGNAL_FRAME = 1024 };
  if (!thread->depth) return false;
  const struct task_struct* task = (void*)bpf_get_current_task();
  const __u64 trampoline = BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr);
  for (int i = 0; i < MAX_CALLS && thread->depth; i++) {
    const __u64 outer_sp = call_at(thread, thread->depth - 1)->sp;
    if (read_user_word(outer_sp) != trampoline) {
      thread->depth--;
      continue;
    }
    if (outer_sp == regs->sp) return true;  // A tail jump.
    const __u64 into_code = read_user_word(regs->sp) - (regs->ip - probe->code_before);
    return outer_sp - regs->sp < SMALLEST_SIGNAL_FRAME &&
           into_code < (__u64)probe->code_before + probe->code_after;
  }
  return false;
}

// False if the size overflows, in which case the call fails.
static __always_inline bool requested_size(const struct pt_regs* regs, const struct ap_probe* probe,
                                           __u64* size) {
  *size = argument(regs, probe->size_argument);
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

// Returns whether the call's return is wanted.
static __always_inline bool enter(struct pt_regs* regs, bool may_allocate) {
  struct caller caller = {};
  if (!find_caller(&caller)) return false;
  const __u64 key = ap_probe_key(bpf_get_attach_cookie(regs), regs->ip);
  const struct ap_probe* probe = bpf_map_lookup_elem(&probes, &key);
  if (!probe || !(probe->route & caller.process->settings.routes)) return false;
  count_traps(&caller, probe->flags & AP_SINGLE_STEPPED ? 2 : 1);
  if (caller.process->paused) return false;

  if (probe->role == AP_ROLE_REPORT_ALLOCATION || probe->role == AP_ROLE_REPORT_FREE) {
    emit_reported(regs, &caller, probe);
    return false;
  }
  const __u64 address = argument(regs, probe->address_argument);
  if (probe->role == AP_ROLE_FREE) {
    if (address) emit_free(&caller, probe->allocator, address, ~0ULL);
    return false;
  }
  if (!may_allocate) return false;

  struct thread_calls* thread = current_calls();
  if (thread && is_nested(thread, regs, probe)) return false;
  if (!thread || thread->depth >= MAX_CALLS) {
    count_loss(&caller, AP_LOST_THREAD_TABLE);
    return false;
  }
  struct call* call = call_at(thread, thread->depth);
  if (!requested_size(regs, probe, &call->block.size)) return false;
  call->sampled = sample(caller.process, &call->block);
  if (!call->sampled && !address && !(probe->flags & AP_CALLS_OTHERS)) return false;

  call->sp = regs->sp;
  call->result_pointer = argument(regs, probe->result_argument);
  call->allocator = probe->allocator;
  call->block.old_address = address;
  call->block.started = address ? bpf_ktime_get_ns() : 0;
  thread->depth++;
  return true;
}

static __always_inline struct call* take_returning_call(struct thread_calls* thread, __u64 sp) {
  for (__u64 depth = MAX_CALLS; depth > 0; depth--) {
    if (depth <= thread->depth && thread->calls[depth - 1].sp + 8 == sp) {
      thread->depth = depth - 1;
      return &thread->calls[depth - 1];
    }
  }
  return NULL;
}

static __always_inline void leave(struct pt_regs* regs) {
  struct caller caller = {};
  if (!find_caller(&caller)) return;
  __sync_fetch_and_add(&caller.process->usage.returns, 1);
  struct thread_calls* thread = current_calls();
  if (!thread) return count_loss(&caller, AP_LOST_THREAD_TABLE);
  const struct call* call = take_returning_call(thread, regs->sp);
  if (!call || caller.process->paused) return;

  struct ap_block block = call->block;
  block.address = regs->ax;
  if (call->result_pointer) block.address = (int)regs->ax == 0 ? read_user_word(call->result_pointer) : 0;
  const bool only_frees = block.old_address && block.size == 0 && !block.address;
  if (block.address && call->sampled) {
    emit_allocation(regs, &block, call->allocator | AT_RETURN);
  } else if (block.old_address && (block.address || only_frees)) {
    emit_free(&caller, call->allocator, block.old_address, block.started);
  }
}

// For perf events. Returning 0 keeps the event from being recorded as well.
SEC("uprobe")
int on_entry(struct pt_regs* regs) {
  enter(regs, true);
  return 0;
}

SEC("uprobe")
int on_return(struct pt_regs* regs) {
  leave(regs);
  return 0;
}

// For multi-links. These probes need no return, and may sit where a return probe would wreck the stack.
SEC("uprobe")
int on_linked_entry(struct pt_regs* regs) {
  enter(regs, false);
  return 0;
}

// Runs at entry and, unless it returns 1 there, at return.
SEC("uprobe")
int on_session(struct pt_regs* regs) {
  if (bpf_get_func_ip(regs) == regs->ip) return enter(regs, true) ? 0 : 1;
  leave(regs);
  return 0;
}
