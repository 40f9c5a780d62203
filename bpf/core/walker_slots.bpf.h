// The hook by which an interpreter's frames join the stacks of malloc, mmap and page faults.
//
// The core knows no interpreter. Each program that reports allocations has a table of slots, and runs the one
// that the current process names. When a target first needs a runtime, the daemon puts that runtime's frame
// walker in a slot of every table. The verifier checks a walker apart from the core, so refusing it costs
// only those frames. A BPF extension ("freplace") would serve too, but some kernels that allow uprobes refuse
// those.
#pragma once

#include "bpf/core/shared.bpf.h"

// Declares a program's table, under the name by which the daemon finds it. Programs cannot share a table,
// since the kernel wants all that use one to have the same type and attach type.
#define WALKER_TABLE(program)                 \
  struct {                                    \
    __uint(type, BPF_MAP_TYPE_PROG_ARRAY);    \
    __uint(max_entries, AP_WALKER_SLOTS + 1); \
    __type(key, __u32);                       \
    __type(value, __u32);                     \
  } program##_walkers SEC(".maps")

// A tail call passes only the program's context, so the walker's arguments wait here.
struct walk_request {
  __u64 sp;
  __u64 address;
  __u32 allocator;  // 0 if the block is about to be released, and no frames are wanted.
};

THREAD_STORAGE(struct walk_request, walk_requests);

static __always_inline struct walk_request* current_walk_request(void) {
  return bpf_task_storage_get(&walk_requests, bpf_get_current_task_btf(), NULL,
                              BPF_LOCAL_STORAGE_GET_F_CREATE);
}

// A tail call replaces only the function that makes it, so the walker returns to this function's caller. The
// verifier allows that while the callers' frames take under 256 bytes.
static __noinline int call_walker(void* context, void* table, __u32 slot) {
  bpf_tail_call(context, table, slot);
  return 0;
}

// Sends the interpreted frames for the block at `address`, if the process has any. The block's own record
// must be the thread's next. Only a program's main function may call this.
static __always_inline void emit_interpreted_frames(void* context, const struct caller* caller, __u64 sp,
                                                    __u64 address, __u32 allocator) {
  const __u8 slot = caller->process->interpreter.walker_slot;
  struct walk_request* request = slot ? current_walk_request() : NULL;
  if (!request) return;
  *request = (struct walk_request){sp, address, allocator};
  call_walker(context, caller->walkers, slot);
}

// Lets the interpreter have a last look at a block that is about to be freed or resized. An `address` of 0
// means that any block may be. Only a program's main function may call this.
static __always_inline void before_release(void* context, const struct caller* caller, __u64 address) {
  emit_interpreted_frames(context, caller, 0, address, 0);
}
