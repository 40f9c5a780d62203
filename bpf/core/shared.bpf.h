// What every kernel program needs: the ring, the table of tracked processes, and the counting of traps and
// losses. Programs that are loaded later share these maps with the core.
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "bpf/core/events.h"
#include "bpf/core/kernel_types.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(map_flags, BPF_F_MMAPABLE);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, struct ap_globals);
} globals SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 32768);
  __type(key, __u32);
  __type(value, struct ap_process);
} processes SEC(".maps");

// Declares a map with one value for each thread.
#define THREAD_STORAGE(value_type, name)     \
  struct {                                   \
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE); \
    __uint(map_flags, BPF_F_NO_PREALLOC);    \
    __type(key, int);                        \
    __type(value, value_type);               \
  } name SEC(".maps")

// The tracked process that is running a program.
struct caller {
  struct ap_globals* globals;
  struct ap_process* process;
  void* walkers;  // The running program's WALKER_TABLE, if it reports allocations.
  __u32 pid;
  __u32 tid;       // In the initial namespace: it only tells threads apart.
  __u8 allocator;  // Whose probe it has hit.
};

static __always_inline struct ap_globals* get_globals(void) {
  const __u32 first = 0;
  return bpf_map_lookup_elem(&globals, &first);
}

// The number of this thread in the daemon's namespace; 0 if it has none there.
static __noinline __u32 visible_id(const struct ap_globals* all, const struct task_struct* task) {
  if (!all->pid_namespace) return BPF_CORE_READ(task, pid);
  const struct pid* pid = BPF_CORE_READ(task, thread_pid);
  const unsigned int deepest = BPF_CORE_READ(pid, level);
  const char* numbers = (const char*)pid + bpf_core_field_offset(struct pid, numbers);
  for (unsigned int level = 1; level <= 32 && level <= deepest; level++) {
    const struct upid* number = (const void*)(numbers + (__u64)level * bpf_core_type_size(struct upid));
    if (BPF_CORE_READ(number, ns, ns.inum) == all->pid_namespace) return BPF_CORE_READ(number, nr);
  }
  return 0;
}

static __always_inline __u32 visible_pid(const struct ap_globals* all, const struct task_struct* task) {
  return visible_id(all, BPF_CORE_READ(task, group_leader));
}

// False if the process is not tracked; `globals` and `pid` are set even then, unless `globals` is null.
static __always_inline bool find_caller(struct caller* caller) {
  caller->globals = get_globals();
  if (!caller->globals) return false;
  const __u64 ids = bpf_get_current_pid_tgid();
  caller->tid = ids;
  caller->pid = ids >> 32;
  if (caller->globals->pid_namespace)
    caller->pid = visible_pid(caller->globals, (void*)bpf_get_current_task());
  const __u32 pid = caller->pid;
  caller->process = bpf_map_lookup_elem(&processes, &pid);
  return caller->process != NULL;
}

static __always_inline void count_loss(const struct caller* caller, enum ap_loss loss) {
  __sync_fetch_and_add(&caller->globals->losses[loss], 1);
  if (caller->process) __sync_fetch_and_add(&caller->process->usage.lost, 1);
}

static __always_inline void fill_header(struct ap_header* header, const struct caller* caller,
                                        enum ap_event_kind kind, __u8 allocator) {
  header->kind = kind;
  header->allocator = allocator;
  header->flags = 0;
  header->pid = caller->pid;
  header->generation = caller->process ? caller->process->generation : 0;
  header->tid = caller->tid;
  header->time = bpf_ktime_get_ns();
}

// Pressure drops allocations first, then frees, and lineage last. These are 64ths of the ring.
enum {
  FULL_STACKS_BELOW = 48,
  ALLOCATIONS_BELOW = 56,
  FREES_BELOW = 62,
  SAMPLE_ABOVE = 32,
  WAIT_ABOVE = 24,
  WAKE_ABOVE = 1
};

static __always_inline bool ring_is_below(const struct ap_globals* all, __u64 sixty_fourths) {
  return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < all->ring_bytes / 64 * sixty_fourths;
}

// A wake-up costs the target an interrupt, so ordinary records wait for the daemon's timer.
static __always_inline void submit(struct ap_globals* all, void* record, bool urgent) {
  const bool wake = urgent || (all->daemon_asleep && !ring_is_below(all, WAKE_ABOVE));
  if (wake) all->daemon_asleep = false;
  bpf_ringbuf_submit(record, wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

static __always_inline void emit_free(const struct caller* caller, __u8 allocator, __u64 address,
                                      __u64 born_before) {
  struct ap_free* event = NULL;
  if (ring_is_below(caller->globals, FREES_BELOW)) event = bpf_ringbuf_reserve(&ring, sizeof *event, 0);
  if (!event) return count_loss(caller, AP_LOST_FREE);
  fill_header(&event->header, caller, AP_FREE, allocator);
  event->address = address;
  event->born_before = born_before;
  submit(caller->globals, event, false);
}

static __always_inline bool emit_report(const struct caller* caller, enum ap_event_kind kind, __u16 flags) {
  struct ap_report* event = bpf_ringbuf_reserve(&ring, sizeof *event, 0);
  if (!event) return false;
  fill_header(&event->header, caller, kind, caller->allocator);
  event->header.flags = flags;
  event->usage = caller->process->usage;
  submit(caller->globals, event, flags & AP_IS_PAUSED);
  return true;
}

static __always_inline bool is_allocator_paused(const struct ap_process* process, __u8 allocator) {
  __u64 word = allocator >> 6;
  barrier_var(word);
  return process->paused[word & 3] >> (allocator & 63) & 1;
}

static __always_inline bool is_paused(const struct caller* caller) {
  return caller->allocator != AP_GATE_ALLOCATOR && is_allocator_paused(caller->process, caller->allocator);
}

// The daemon learns what probes cost from these reports, so quiet processes need no polling.
static __always_inline void count_traps(const struct caller* caller, __u64 traps) {
  struct ap_process* process = caller->process;
  __u64 slot = ap_usage_slot(caller->allocator);
  barrier_var(slot);
  const __u64 before = __sync_fetch_and_add(&process->usage.traps[slot & (AP_USAGE_SLOTS - 1)], traps);
  bool is_due = before / AP_USAGE_STEP != (before + traps) / AP_USAGE_STEP;
  // A paused allocator should not be trapping at all, so the daemon must hear of it at once.
  const bool paused = is_paused(caller);
  if (paused && !process->has_trapped_while_paused) is_due = process->has_trapped_while_paused = true;
  if (is_due && ring_is_below(caller->globals, FREES_BELOW))
    emit_report(caller, AP_USAGE, paused ? AP_IS_PAUSED : 0);
}

// Counts a hit of one of `allocator`'s probes at `ip`. False if that allocator is paused.
static __always_inline bool count_entry(struct caller* caller, __u8 allocator, __u64 ip, __u64 traps) {
  caller->allocator = allocator;
  count_traps(caller, traps);
  if (is_paused(caller)) return false;
  __u64 place = (__u32)ip * 0x9e3779b1U >> 28;
  barrier_var(place);
  caller->process->costly.probes[place & (AP_RECENT_PROBES - 1)] = ip;
  return true;
}

// The same for a probed return to `ip`.
static __always_inline bool count_return(struct caller* caller, __u8 allocator, __u64 ip) {
  caller->allocator = allocator;
  caller->process->costly.last_return = ip;
  count_traps(caller, 1);
  return !is_paused(caller);
}

static __always_inline __u64 read_user_word(__u64 address) {
  __u64 word = 0;
  bpf_probe_read_user(&word, sizeof word, (const void*)address);
  return word;
}

// Integer argument `number` of a C function, from 1.
static __always_inline __u64 argument(const struct pt_regs* regs, __u8 number) {
  // Loaded ahead of the choice: the verifier rejects a computed offset into the context.
  __u64 values[8] = {0, regs->di, regs->si, regs->dx, regs->cx, regs->r8, regs->r9, 0};
  return values[number & 7];
}
