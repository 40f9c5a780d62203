// The sampled blocks of a collected heap. A collector frees blocks without naming them, and its marks are
// good only until it reuses the memory. So the kernel keeps the sampled addresses, and a probe checks each
// against the marks while the collection is still under way.
//
// Nothing here takes a lock, since sweeps run under the runtime's own. Functions are global so that the
// verifier checks each only once.
#pragma once

#include "bpf/collector/collector_events.h"
#include "bpf/core/shared.bpf.h"

// This has room for as many images as the table of processes.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 32768);
  __type(key, __u32);
  __type(value, struct ap_heap);
} tracked_heaps SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, AP_MAX_REGIONS);
  __type(key, struct ap_region_key);
  __type(value, struct ap_region);
} tracked_regions SEC(".maps");

// New entries are copied from these, which are too large for the BPF stack.
static const struct ap_heap empty_heap;
static const struct ap_region empty_region;

static __always_inline struct ap_heap* find_heap(__u32 generation) {
  return bpf_map_lookup_elem(&tracked_heaps, &generation);
}

static __always_inline struct ap_heap* open_heap(__u32 generation, __u32 pid, __u32 allocator) {
  struct ap_heap* heap = find_heap(generation);
  if (heap) return heap;
  bpf_map_update_elem(&tracked_heaps, &generation, &empty_heap, BPF_NOEXIST);
  heap = find_heap(generation);
  if (!heap) return NULL;
  heap->allocator = allocator;
  heap->pid = pid;
  return heap;
}

static __always_inline __u64* first_region(struct ap_heap* heap, __u32 space) {
  return space ? &heap->first_region[1] : &heap->first_region[0];
}

static __always_inline struct ap_region* find_region(__u32 generation, __u32 space, __u64 number) {
  const struct ap_region_key key = {generation, space, number};
  return bpf_map_lookup_elem(&tracked_regions, &key);
}

static __always_inline __u64* word_of(struct ap_region* region, __u64 address) {
  return &region->bits[(address >> 9) & (AP_REGION_WORDS - 1)];
}

static __always_inline __u64 bit_of(__u64 address) { return 1ULL << ((address >> 3) & 63); }

__noinline int count_collector_loss(__u32 is_free) {
  struct caller caller = {};
  if (find_caller(&caller)) count_loss(&caller, is_free ? AP_LOST_FREE : AP_LOST_TRACKED_TABLE);
  return 0;
}

// This is track_block() without its count of losses. BPF allows calls only 8 deep, and surviving_address() is
// already too deep to call track_block().
static __always_inline bool try_to_track(__u32 generation, __u32 space, __u64 address) {
  const struct ap_region_key key = {generation, space, address >> AP_REGION_SHIFT};
  struct ap_region* region = bpf_map_lookup_elem(&tracked_regions, &key);
  if (!region) {
    struct ap_heap* heap = find_heap(generation);
    if (!heap || !key.number) return false;
    const bool is_new = !bpf_map_update_elem(&tracked_regions, &key, &empty_region, BPF_NOEXIST);
    region = bpf_map_lookup_elem(&tracked_regions, &key);
    if (!region) return false;
    if (is_new) {
      region->next = *first_region(heap, space);
      *first_region(heap, space) = key.number;
    }
  }
  *word_of(region, address) |= bit_of(address);
  return true;
}

// Returns 0, and counts a loss, if the table is full.
__noinline int track_block(__u32 generation, __u32 space, __u64 address) {
  return try_to_track(generation, space, address) ? 1 : count_collector_loss(false);
}

__noinline int is_tracked(__u32 generation, __u32 space, __u64 address) {
  struct ap_region* region = find_region(generation, space, address >> AP_REGION_SHIFT);
  return region && (*word_of(region, address) & bit_of(address));
}

// Returns whether it was tracked.
__noinline int untrack_block(__u32 generation, __u32 space, __u64 address) {
  struct ap_region* region = find_region(generation, space, address >> AP_REGION_SHIFT);
  if (!region) return 0;
  __u64* word = word_of(region, address);
  if (!(*word & bit_of(address))) return 0;
  *word &= ~bit_of(address);
  return 1;
}

// Writes a record whose size varies, if the ring is less than `below` 64ths full.
static __always_inline bool output(struct ap_globals* all, void* record, __u64 bytes, __u64 below) {
  if (!ring_is_below(all, below)) return false;
  const bool wake = all->daemon_asleep && !ring_is_below(all, WAKE_ABOVE);
  if (wake) all->daemon_asleep = false;
  return !bpf_ringbuf_output(&ring, record, bytes, wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

__noinline int flush_updates(__u32 generation) {
  struct caller caller = {};
  struct ap_heap* heap = find_heap(generation);
  if (!heap || !find_caller(&caller)) return 0;
  __u64 count = heap->update_words;
  heap->update_words = 0;
  barrier_var(count);
  if (!count || count > AP_UPDATE_WORDS) return 0;
  fill_header(&heap->updates.header, &caller, (enum ap_event_kind)AP_BLOCK_UPDATES, heap->allocator);
  if (!output(caller.globals, &heap->updates, sizeof(struct ap_header) + count * 8, FREES_BELOW)) {
    __sync_fetch_and_add(&caller.globals->losses[AP_LOST_FREE], count);
    __sync_fetch_and_add(&caller.process->usage.lost, count);
  }
  return 0;
}

// Queues the news that a block has died or, if `to` is not 0, has moved. It is sent by flush_updates() at the
// latest.
__noinline int queue_update(__u32 generation, __u64 from, __u64 to) {
  struct ap_heap* heap = find_heap(generation);
  if (!heap) return 0;
  if (heap->update_words > AP_UPDATE_WORDS - 2) flush_updates(generation);
  __u64 count = heap->update_words;
  barrier_var(count);
  if (count > AP_UPDATE_WORDS - 2) return 0;
  heap->updates.words[count] = to ? from | AP_MOVED : from;
  heap->updates.words[count + 1] = to;
  heap->update_words = count + (to ? 2 : 1);
  return 0;
}

struct sweep {
  __u32 space;
  __u32 to_space;  // Where moved blocks go. If it is `space`, the sweep may meet them a second time.
  __u64 words[8];  // The runtime's own.

  __u32 generation;
  __u64 region, previous_region;
};

// The runtime defines this. Returns 0 for a block that is dead, or else its address from now on.
__u64 surviving_address(struct sweep* sweep, __u64 address);

static __always_inline __u64 lowest_bit_number(__u64 bits) {
  __u64 below = (bits - 1) & ~bits;
  below -= (below >> 1) & 0x5555555555555555;
  below = (below & 0x3333333333333333) + ((below >> 2) & 0x3333333333333333);
  return ((below + (below >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

__noinline int sweep_block(struct sweep* sweep, __u64 address) {
  if (!sweep) return 0;
  __u64 now_at = surviving_address(sweep, address);
  if (now_at == address) return 0;
  untrack_block(sweep->generation, sweep->space, address);
  if (now_at && !track_block(sweep->generation, sweep->to_space, now_at)) now_at = 0;
  return queue_update(sweep->generation, address, now_at);
}

__noinline int sweep_word(struct sweep* sweep, __u64 base, __u64 bits) {
  for (int i = 0; i < 64 && bits; i++, bits &= bits - 1)
    sweep_block(sweep, base + lowest_bit_number(bits) * 8);
  return 0;
}

// Sweeps one region, and returns 1 after the last. A region that was empty before the sweep is deleted.
__noinline int sweep_region(struct sweep* sweep) {
  if (!sweep) return 1;
  const struct ap_region_key key = {sweep->generation, sweep->space, sweep->region};
  const struct ap_region* region = bpf_map_lookup_elem(&tracked_regions, &key);
  struct ap_heap* heap = find_heap(key.generation);
  if (!region || !heap) return 1;
  __u64 any = 0;
#pragma nounroll
  for (__u64 word = 0; word < AP_REGION_WORDS; word++) {
    const __u64 bits = region->bits[word];
    any |= bits;
    sweep_word(sweep, (key.number << AP_REGION_SHIFT) + word * 512, bits);
  }
  sweep->region = region->next;
  if (!any) {
    struct ap_region* previous = find_region(key.generation, key.space, sweep->previous_region);
    __u64* link = previous ? &previous->next : first_region(heap, key.space);
    if (*link == key.number) {
      *link = sweep->region;
      bpf_map_delete_elem(&tracked_regions, &key);
      return 0;
    }
  }
  sweep->previous_region = key.number;
  return 0;
}

static long sweep_next_region(__u32 index, struct sweep* sweep) {
  (void)index;
  int is_last = sweep_region(sweep);
  barrier_var(is_last);  // The verifier must see that this returns 0 or 1.
  return is_last & 1;
}

struct region_copy {
  struct ap_region_key key;
  __u32 child_generation;
};

static long copy_next_region(__u32 index, struct region_copy* copy) {
  (void)index;
  const struct ap_region* region = bpf_map_lookup_elem(&tracked_regions, &copy->key);
  if (!region) return 1;
  const struct ap_region_key key = {copy->child_generation, copy->key.space, copy->key.number};
  if (bpf_map_update_elem(&tracked_regions, &key, region, BPF_NOEXIST)) {
    count_collector_loss(false);
    return 1;
  }
  copy->key.number = region->next;
  return 0;
}

// Gives a forked child a copy of its parent's tracked blocks. This is attached after the core's program,
// which has given the child its generation.
SEC("raw_tp/sched_process_fork")
int inherit_tracked(struct bpf_raw_tracepoint_args* context) {
  const struct task_struct* parent = (void*)context->args[0];
  const struct task_struct* child = (void*)context->args[1];
  struct caller caller = {};
  if (!find_caller(&caller) || BPF_CORE_READ(child, mm) == BPF_CORE_READ(parent, mm)) return 0;
  const __u32 generation = caller.process->generation, pid = visible_pid(caller.globals, child);
  const struct ap_heap* heap = find_heap(generation);
  const struct ap_process* process = bpf_map_lookup_elem(&processes, &pid);
  if (!heap || !process) return 0;
  struct ap_heap* inherited = open_heap(process->generation, pid, heap->allocator);
  if (!inherited) return count_collector_loss(false);
  __builtin_memcpy(inherited->words, heap->words, sizeof heap->words);
  for (__u32 space = 0; space < AP_SPACES; space++) {
    struct region_copy copy = {{generation, space, heap->first_region[space]}, process->generation};
    inherited->first_region[space] = copy.key.number;
    bpf_loop(AP_MAX_REGIONS, copy_next_region, &copy, 0);
  }
  return 0;
}
