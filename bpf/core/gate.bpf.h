// The program behind the gate's four probe points. The gate has already chosen which calls to report, so this
// only turns them into ring records. gate/symbols.h gives their arguments.
#pragma once

#include "bpf/core/allocators.bpf.h"

// When this thread's resize of a tracked block began.
THREAD_STORAGE(__u64, gate_resizes);

static __always_inline __u64* resize_start(void) {
  return bpf_task_storage_get(&gate_resizes, bpf_get_current_task_btf(), NULL,
                              BPF_LOCAL_STORAGE_GET_F_CREATE);
}

static __always_inline __u64 unmarked(__u64 address) { return address & ~(1ULL << AP_OBJECT_BIT); }

static __always_inline __u8 allocator_of_marked(__u64 address) {
  return address >> AP_OBJECT_BIT ? (__u8)AP_OBJECT_ALLOCATOR : (__u8)AP_GATE_ALLOCATOR;
}

static __always_inline void on_gate_allocated(struct pt_regs* regs, const struct caller* caller) {
  const __u8 allocator = allocator_of_marked(regs->di | regs->cx);
  struct ap_block block = {.address = unmarked(regs->di),
                           .size = regs->si,
                           .interval = regs->dx,
                           .stratum = regs->dx >> 32,
                           .level = regs->dx >> 48,
                           .old_address = unmarked(regs->cx),
                           .alignment = regs->r8};
  if (block.old_address) {
    const __u64* started = resize_start();
    block.started = started && *started ? *started : bpf_ktime_get_ns();
  }
  if (block.address && !is_inside_pool(regs->sp)) {
    emit_allocation(regs, caller, &block, allocator);
  } else if (block.old_address) {
    emit_free(caller, allocator, block.old_address, block.started);
  }
}

static __always_inline void on_gate_noticed(const struct pt_regs* regs, const struct caller* caller) {
  struct ap_gate_notice* event = bpf_ringbuf_reserve(&ring, sizeof *event, 0);
  if (!event) return count_loss(caller, AP_LOST_LINEAGE);
  fill_header(&event->header, caller, AP_GATE_NOTICE, AP_GATE_ALLOCATOR);
  event->notice = regs->di;
  event->value = regs->si;
  submit(caller->globals, event, false);
}

WALKER_TABLE(on_gate);

SEC("uprobe")
int on_gate(struct pt_regs* regs) {
  // The four probed functions fill a 64-byte line, in this order.
  enum { ALLOCATED, RESIZING, FREED, NOTICED };
  struct caller caller = {.walkers = &on_gate_walkers};
  if (!find_caller(&caller)) return 0;
  caller.allocator = AP_GATE_ALLOCATOR;
  count_traps(&caller, 1);
  const __u64 probe = regs->ip / 16 % 4;
  if (probe == RESIZING || probe == FREED)
    before_release(regs, &caller, probe == FREED ? unmarked(regs->di) : 0);
  if (probe == ALLOCATED) {
    on_gate_allocated(regs, &caller);
  } else if (probe == RESIZING) {
    __u64* started = resize_start();
    if (started) *started = bpf_ktime_get_ns();
  } else if (probe == FREED) {
    emit_free(&caller, allocator_of_marked(regs->di), unmarked(regs->di), ~0ULL);
  } else {
    on_gate_noticed(regs, &caller);
  }
  return 0;
}
