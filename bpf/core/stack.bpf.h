// Reports an allocation with a copy of the used part of the thread's stack. The daemon unwinds the copy, so
// the kernel needs no unwind tables, and a program's very first stacks are whole.
#pragma once

#include "bpf/core/guarded.bpf.h"
#include "bpf/core/walker_slots.bpf.h"

enum {
  CHUNK_BYTES = 256,           // Divides a page, so a chunk is readable whole or not at all.
  SHORT_STACK_BYTES = 768,     // What is kept while the ring is nearly full: enough for the site, as a rule.
  RED_ZONE_BYTES = 128,        // What the ABI lets a function use below its stack pointer.
  SIGNAL_STACK_BYTES = 24576,  // Has room for a handler's frames and for the largest saved register state.
};

struct stack_plan {
  __u64 base[2];
  __u64 length[2];
};

// Where the stack that holds `base` ends, as far as is worth copying.
static __noinline __u64 stack_length(__u64 base, __u64 most) {
  const struct task_struct* task = bpf_get_current_task_btf();
  const __u64 main_top = task->mm->start_stack + 8;
  if (main_top - base <= most) return main_top - base;
  // Thread libraries put the thread's control block just above its stack.
  const __u64 thread_top = task->thread.fsbase;
  if (thread_top - base <= most) return thread_top - base;
  if (main_top - base <= 8 << 20) return most;

  // This is a fiber or a very deep stack. It is taken to end after the last page that can be read.
  __u64 end = (base | (PAGE_BYTES - 1)) + 1, length = end - base;
  for (int page = 0; page < AP_MAX_STACK_BYTES / PAGE_BYTES; page++, end += PAGE_BYTES) {
    char byte;
    if (!bpf_probe_read_user(&byte, 1, (const void*)end)) length = end + PAGE_BYTES - base;
  }
  return length < most ? length : most;
}

struct signal_search {
  __u64 stack_base, stack_size, interrupted_sp;
};

// The kernel put a ucontext near the top of the alternate stack, below saved state of varying size. It is
// known by its description of that very stack.
static long find_signal_frame(__u32 step, struct signal_search* search) {
  enum { UC_STACK_BASE = 16, UC_STACK_SIZE = 32, UC_RSP = 160 };
  const __u64 context = ((search->stack_base + search->stack_size) & ~15ULL) - 512 - step * 16ULL;
  if (read_user_word(context + UC_STACK_BASE) != search->stack_base) return 0;
  if (read_user_word(context + UC_STACK_SIZE) != search->stack_size) return 0;
  search->interrupted_sp = read_user_word(context + UC_RSP);
  return 1;
}

static __always_inline void plan_stack(struct stack_plan* plan, __u64 sp) {
  const struct task_struct* task = bpf_get_current_task_btf();
  struct signal_search search = {task->sas_ss_sp, task->sas_ss_size, 0};
  plan->base[0] = sp & ~(__u64)(CHUNK_BYTES - 1);
  if (sp - search.stack_base >= search.stack_size) {
    plan->length[0] = stack_length(plan->base[0], AP_MAX_STACK_BYTES + CHUNK_BYTES);
    return;
  }
  plan->length[0] = search.stack_base + search.stack_size - plan->base[0];
  if (plan->length[0] > SIGNAL_STACK_BYTES) plan->length[0] = SIGNAL_STACK_BYTES;
  bpf_loop(1024, find_signal_frame, &search, 0);
  if (!search.interrupted_sp) return;
  plan->base[1] = (search.interrupted_sp - RED_ZONE_BYTES) & ~(__u64)(CHUNK_BYTES - 1);
  plan->length[1] = stack_length(plan->base[1], AP_MAX_STACK_BYTES);
}

struct chunk_copy {
  char* to;
  __u64 from, room;
};

static long copy_chunk(__u32 index, struct chunk_copy* copy) {
  __u64 offset = (__u64)index * CHUNK_BYTES;
  barrier_var(offset);
  if (offset > copy->room - CHUNK_BYTES) return 1;
  bpf_probe_read_user(copy->to + offset, CHUNK_BYTES, (const void*)(copy->from + offset));
  return 0;
}

// `room` is a constant multiple of CHUNK_BYTES.
static __always_inline __u32 copy_stack(char* to, __u64 room, __u64 from, __u64 length) {
  barrier_var(length);
  if (length > room) length = room;
  if (bpf_probe_read_user(to, length, (const void*)from)) {
    // One page that a large frame never touched fails the whole read.
    struct chunk_copy copy = {to, from, room};
    bpf_loop((length + CHUNK_BYTES - 1) / CHUNK_BYTES, copy_chunk, &copy, 0);
  }
  return length;
}

// Return probes, ours or another tracer's, have replaced these return addresses on the stack.
static __always_inline void note_diverted_returns(struct ap_stack* stack, __u64 sp) {
  const struct return_instance* pending = bpf_get_current_task_btf()->utask->return_instances;
  __u64 count = 0;
  for (int step = 0; step < AP_MAX_DIVERTED && pending; step++) {
    const __u64 slot = pending->stack;
    stack->diverted[step].slot = slot < sp ? 0 : slot;
    stack->diverted[step].address = pending->orig_ret_vaddr;
    pending = pending->next;
    count++;
  }
  stack->diverted_count = count;
}

static __always_inline void note_registers(struct ap_stack* stack, const struct pt_regs* regs) {
  const __u64 by_dwarf_number[16] = {regs->ax,  regs->dx,  regs->cx,  regs->bx, regs->si,  regs->di,
                                     regs->bp,  regs->sp,  regs->r8,  regs->r9, regs->r10, regs->r11,
                                     regs->r12, regs->r13, regs->r14, regs->r15};
  __builtin_memcpy(stack->registers, by_dwarf_number, sizeof by_dwarf_number);
  stack->ip = regs->ip;
}

static __always_inline struct ap_allocation* reserve_with_stack(const struct stack_plan* plan, __u64 room,
                                                                __u64 second_room) {
  struct ap_allocation* event = bpf_ringbuf_reserve(&ring, sizeof *event + room + second_room, 0);
  if (!event) return NULL;
  char* bytes = (char*)(event + 1);
  event->stack.base[0] = plan->base[0];
  event->stack.base[1] = plan->base[1];
  event->stack.second_offset = room;
  event->stack.length[0] = copy_stack(bytes, room, plan->base[0], plan->length[0]);
  event->stack.length[1] =
      second_room ? copy_stack(bytes + room, second_room, plan->base[1], plan->length[1]) : 0;
  return event;
}

// The size of a reservation must be a constant, so stacks are rounded up to a few sizes.
static __always_inline struct ap_allocation* reserve_allocation(const struct stack_plan* plan) {
  const __u64 length = plan->length[0];
  if (plan->length[1]) return reserve_with_stack(plan, SIGNAL_STACK_BYTES, AP_MAX_STACK_BYTES);
  if (length <= 1024) return reserve_with_stack(plan, 1024, 0);
  if (length <= 2048) return reserve_with_stack(plan, 2048, 0);
  if (length <= 4096) return reserve_with_stack(plan, 4096, 0);
  if (length <= 8192) return reserve_with_stack(plan, 8192, 0);
  if (length <= 16384) return reserve_with_stack(plan, 16384, 0);
  if (length <= 32768) return reserve_with_stack(plan, 32768, 0);
  return reserve_with_stack(plan, AP_MAX_STACK_BYTES + CHUNK_BYTES, 0);
}

struct wait_for_room {
  const struct ap_globals* globals;
  __u64 deadline;
};

static long has_waited_enough(__u32 step, struct wait_for_room* wait) {
  (void)step;
  return ring_is_below(wait->globals, WAIT_ABOVE) || bpf_ktime_get_ns() > wait->deadline;
}

// --exact would rather slow the target than lose an event. Each wait is short, and there are no more of them
// once the ring is full, so a stopped daemon cannot hold a target up for long.
static __always_inline void wait_for_daemon(const struct caller* caller, __u64 longest_nanos) {
  const struct ap_settings* settings = &caller->process->settings;
  if (settings->interval || settings->flags & AP_ADAPTIVE) return;
  if (ring_is_below(caller->globals, WAIT_ABOVE) || !ring_is_below(caller->globals, FULL_STACKS_BELOW))
    return;
  struct wait_for_room wait = {caller->globals, bpf_ktime_get_ns() + longest_nanos};
  bpf_loop(1 << 16, has_waited_enough, &wait, 0);
}

// Makes the registers at a `ret` instruction what they are about to be.
static __always_inline void step_over_ret(struct ap_stack* stack, __u64 sp) {
  const bool is_diverted = stack->diverted_count && stack->diverted[0].slot == sp;
  stack->ip = is_diverted ? stack->diverted[0].address : read_user_word(sp);
  stack->registers[7] = sp + 8;
  stack->ip_is_return_address = true;
}

enum allocation_flags {
  AT_RETURN = 256,  // The instruction pointer is a return address.
  AT_RET_INSTRUCTION = 1 << 15,
};

// Reports `block` with the stack that `regs` describes. `how` is the allocator, with any allocation_flags.
// This function is global so that the verifier checks it once.
__noinline int emit_native_stack(struct pt_regs* regs, const struct ap_block* block, __u32 how) {
  struct caller caller = {};
  if (!regs || !block || !find_caller(&caller)) return 0;

  struct stack_plan plan = {};
  plan_stack(&plan, regs->sp);
  // The wait is to outlast the unwinding of one such stack, so that the daemon gains on the target.
  enum { WAIT_NANOS = 40000, WAIT_NANOS_PER_BYTE = 10 };
  wait_for_daemon(&caller, WAIT_NANOS + WAIT_NANOS_PER_BYTE * plan.length[0]);
  struct ap_allocation* event = NULL;
  bool has_room = true;
  if (!ring_is_below(caller.globals, FULL_STACKS_BELOW)) {
    has_room = ring_is_below(caller.globals, ALLOCATIONS_BELOW);
    if (has_room && plan.length[0] > SHORT_STACK_BYTES) {
      __sync_fetch_and_add(&caller.globals->shortened_stacks, 1);
      plan.length[0] = SHORT_STACK_BYTES;
      plan.length[1] = 0;
    }
  }
  if (has_room) event = reserve_allocation(&plan);
  if (!event) {
    count_loss(&caller, AP_LOST_ALLOCATION);
    if (block->old_address) emit_free(&caller, how, block->old_address, block->started);
    return 0;
  }
  fill_header(&event->header, &caller, AP_ALLOCATION, how);
  event->header.flags = guarded_unless_dumpable();
  event->block = *block;
  event->block.word_before = read_user_word(block->address - 8);
  event->stack.ip_is_return_address = (how & AT_RETURN) != 0;
  note_registers(&event->stack, regs);
  note_diverted_returns(&event->stack, regs->sp);
  if (how & AT_RET_INSTRUCTION) step_over_ret(&event->stack, regs->sp);
  submit(caller.globals, event, false);
  return 0;
}

// Reports a block from a uprobe, with the interpreter's frames as well as the native stack.
static __always_inline void emit_allocation(struct pt_regs* regs, const struct caller* caller,
                                            const struct ap_block* block, __u32 how) {
  emit_interpreted_frames(regs, caller, regs->sp, block->address, how);
  emit_native_stack(regs, block, how);
}
