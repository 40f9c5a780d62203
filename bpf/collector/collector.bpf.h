// The kernel programs that every garbage-collected runtime has: they find the probe that was hit, keep the
// budget's counts, and match returns with calls. A runtime includes this file, and defines on_hit(),
// on_hit_return() and surviving_address().
#pragma once

#include "bpf/collector/tracked.bpf.h"
#include "bpf/core/guarded.bpf.h"
#include "bpf/core/sample.bpf.h"
#include "bpf/core/stack.bpf.h"

#ifndef AP_EXTRA_BYTES
// The room for the runtime's own bytes in a detail. Some kernels cannot allocate 8 KiB for a thread.
#define AP_EXTRA_BYTES 4096
#endif

// One trap at one of the runtime's probes.
struct hit {
  struct pt_regs* regs;
  struct caller caller;
  const struct ap_collector_probe* probe;
  __u32 generation;
  __u64 bias;      // Turns an address as linked into one in this process.
  __u64 saved[4];  // Passed from on_hit() to on_hit_return().
};

// on_hit() returns true to have on_hit_return() called when the probed function returns.
static __always_inline bool on_hit(struct hit* hit);
static __always_inline void on_hit_return(struct hit* hit);

// The table is large because a native OCaml program has a probe at each place that allocates.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 262144);
  __type(key, __u64);
  __type(value, struct ap_collector_probe);
} runtime_probes SEC(".maps");

struct awaited_call {
  __u64 sp, key, bias, saved[4];
};

// Functions with return probes call each other only a few deep. This must be a power of two.
enum { MAX_AWAITED = 8 };
struct awaited_calls {
  __u64 depth;  // Wraps around, so calls that never returned are written over.
  struct awaited_call calls[MAX_AWAITED];
};

THREAD_STORAGE(struct awaited_calls, awaited);

struct detail {
  struct ap_detail head;
  __u8 extra[AP_EXTRA_BYTES];
};

// A detail is built by thread and not by processor, since these programs can be preempted.
THREAD_STORAGE(struct detail, runtime_details);

static __always_inline void* of_this_thread(void* map) {
  return bpf_task_storage_get(map, bpf_get_current_task_btf(), NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

static __always_inline struct ap_heap* heap_of(const struct hit* hit) { return find_heap(hit->generation); }

// The result may be null, which report_block() and send_message() count as a loss.
static __always_inline struct detail* begin_detail(void) {
  struct detail* detail = of_this_thread(&runtime_details);
  if (detail) detail->head.type = detail->head.kept_bytes = 0;
  return detail;
}

static __always_inline bool send_detail(const struct hit* hit, struct detail* detail, __u64 extra_length,
                                        enum ap_collector_event_kind kind, __u16 flags) {
  if (!detail) {
    count_loss(&hit->caller, AP_LOST_THREAD_TABLE);
    return false;
  }
  fill_header(&detail->head.header, &hit->caller, (enum ap_event_kind)kind, hit->probe->allocator);
  detail->head.header.flags = flags;
  barrier_var(extra_length);
  if (extra_length > AP_EXTRA_BYTES) extra_length = AP_EXTRA_BYTES;
  if (output(hit->caller.globals, detail, sizeof detail->head + extra_length, ALLOCATIONS_BELOW)) return true;
  count_loss(&hit->caller, AP_LOST_ALLOCATION);
  return false;
}

enum { WITH_NATIVE_STACK = 1 << 16 };

// `how` is 0, or WITH_NATIVE_STACK and perhaps AT_RETURN.
static __always_inline void report_block(const struct hit* hit, const struct ap_block* block,
                                         struct detail* detail, __u64 extra_length, __u32 how) {
  const bool with_stack = how & WITH_NATIVE_STACK;
  if (detail) detail->head.block = *block;
  const __u16 flags = with_stack ? AP_STACK_FOLLOWS : guarded_unless_dumpable();
  if (send_detail(hit, detail, extra_length, AP_DETAIL, flags) && with_stack)
    emit_native_stack(hit->regs, block, hit->probe->allocator | (how & AT_RETURN));
}

static __always_inline bool send_message(const struct hit* hit, struct detail* detail, __u64 extra_length) {
  return send_detail(hit, detail, extra_length, AP_MESSAGE, 0);
}

static __always_inline void free_block(const struct hit* hit, __u32 space, __u64 address) {
  if (untrack_block(hit->generation, space, address))
    emit_free(&hit->caller, hit->probe->allocator, address, ~0ULL);
}

// Asks surviving_address() about every tracked block of `sweep->space`, and reports those that died or moved.
static __always_inline void sweep_tracked(const struct hit* hit, struct sweep* sweep) {
  struct ap_heap* heap = heap_of(hit);
  if (!heap) return;
  sweep->generation = hit->generation;
  sweep->region = *first_region(heap, sweep->space);
  sweep->previous_region = 0;
  bpf_loop(AP_MAX_REGIONS, sweep_next_region, sweep, 0);
  flush_updates(hit->generation);
}

static __always_inline void sweep_space(const struct hit* hit, __u32 space) {
  struct sweep sweep = {.space = space};
  sweep_tracked(hit, &sweep);
}

static __always_inline void report_pause(const struct hit* hit, __u64 nanos, __u64 collections) {
  struct ap_pause_time* event = NULL;
  if (ring_is_below(hit->caller.globals, FREES_BELOW)) event = bpf_ringbuf_reserve(&ring, sizeof *event, 0);
  if (!event) return count_loss(&hit->caller, AP_LOST_FREE);
  fill_header(&event->header, &hit->caller, (enum ap_event_kind)AP_PAUSE_TIME, hit->probe->allocator);
  event->nanos = nanos;
  event->collections = collections;
  submit(hit->caller.globals, event, false);
}

static __always_inline __u64 key_of_hit(struct pt_regs* regs) {
  return ap_probe_key(bpf_get_attach_cookie(regs), regs->ip);
}

static __always_inline const struct ap_collector_probe* find_probe(__u64 key) {
  return bpf_map_lookup_elem(&runtime_probes, &key);
}

static __always_inline bool enter_runtime(struct pt_regs* regs) {
  struct hit hit = {.regs = regs};
  if (!find_caller(&hit.caller)) return false;
  const __u64 key = key_of_hit(regs);
  hit.probe = find_probe(key);
  if (!hit.probe || !(hit.probe->route & hit.caller.process->settings.routes)) return false;
  if (!count_entry(&hit.caller, hit.probe->allocator, regs->ip, hit.probe->traps)) return false;
  hit.generation = hit.caller.process->generation;
  hit.bias = regs->ip - hit.probe->address;
  if (!open_heap(hit.generation, hit.caller.pid, hit.probe->allocator)) return count_collector_loss(false);
  if (!on_hit(&hit) || !hit.probe->wants_return) return false;

  struct awaited_calls* thread = of_this_thread(&awaited);
  if (!thread) {
    count_loss(&hit.caller, AP_LOST_THREAD_TABLE);
    return false;
  }
  struct awaited_call* call = &thread->calls[thread->depth++ & (MAX_AWAITED - 1)];
  call->sp = regs->sp;
  call->key = key;
  call->bias = hit.bias;
  __builtin_memcpy(call->saved, hit.saved, sizeof hit.saved);
  return true;
}

// Returns the index of the awaited call that returns to `sp`, or -1.
__noinline int take_awaited(__u64 sp) {
  struct awaited_calls* thread = of_this_thread(&awaited);
  for (__u64 back = 1; thread && back <= MAX_AWAITED; back++) {
    const __u64 place = (thread->depth - back) & (MAX_AWAITED - 1);
    if (thread->calls[place].sp + 8 != sp) continue;
    thread->calls[place].sp = 0;
    thread->depth -= back;
    return (int)place;
  }
  return -1;
}

static __always_inline void leave_runtime(struct pt_regs* regs) {
  struct hit hit = {.regs = regs};
  if (!find_caller(&hit.caller)) return;
  const int place = take_awaited(regs->sp);
  const struct awaited_calls* thread = of_this_thread(&awaited);
  if (place < 0 || !thread) return;
  const struct awaited_call* call = &thread->calls[place & (MAX_AWAITED - 1)];
  hit.probe = find_probe(call->key);
  if (!hit.probe || !count_return(&hit.caller, hit.probe->allocator, regs->ip)) return;
  hit.generation = hit.caller.process->generation;
  hit.bias = call->bias;
  __builtin_memcpy(hit.saved, call->saved, sizeof hit.saved);
  on_hit_return(&hit);
}

// There is a program for each way of attaching, as the core has for malloc.
SEC("uprobe")
int on_entry(struct pt_regs* regs) {
  enter_runtime(regs);
  return 0;
}

SEC("uprobe")
int on_return(struct pt_regs* regs) {
  leave_runtime(regs);
  return 0;
}

SEC("uprobe")
int on_linked_entry(struct pt_regs* regs) {
  enter_runtime(regs);
  return 0;
}

SEC("uprobe")
int on_session(struct pt_regs* regs) {
  if (bpf_get_func_ip(regs) == regs->ip) return enter_runtime(regs) ? 0 : 1;
  leave_runtime(regs);
  return 0;
}
