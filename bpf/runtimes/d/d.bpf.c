// Probes on D's collector. All of them are hit under its lock, so a call in progress is kept by process.
// None is a return probe: an Error thrown by a finalizer must be able to unwind these functions.
#define AP_EXTRA_BYTES 8
#include "bpf/runtimes/d/d_pools.bpf.h"

// Indices into an image's `words`.
enum {
  ASKED_SIZE,  // Of an allocation whose address is not known yet; 0 if there is none.
  ASKED_TYPE,
  ASKED_FREE_LIST,
  RESIZED_ADDRESS,
  RESIZED_FROM,  // 0 if no large block is being resized.
  RESIZED_IN,
  COLLECTION_BEGAN,  // 0 for one that is passed over.
  COLLECTION_NUMBER,
};

struct large_block {
  __u64 generation, address;
};

// The runtime names no type when it extends an array, so the types of recent large blocks are kept here.
struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 16384);
  __type(key, struct large_block);
  __type(value, __u64);
} large_types SEC(".maps");

// The allocation that a probe has found.
struct outcome {
  __u64 address;  // 0 if there is nothing to report.
  __u64 size, kept_bytes, type;
};

static __always_inline __u64 type_word(const struct pt_regs* regs) {
  return regs->r8 | (regs->cx & D_APPENDABLE ? D_ARRAY : 0);
}

__noinline __u64 bin_of(__u64 size) {
  __u64 bin = 0;
#pragma unroll
  for (int smaller = 0; smaller < D_BINS - 1; smaller++) bin += (d_bin_sizes[smaller] - size) >> 63;
  return bin;
}

// The block is the head of its free list. Mostly there is one, and this single trap is all that it costs.
static __always_inline void ask_small(const struct pt_regs* regs, __u64* words) {
  const __u64 bin = bin_of(regs->si);
  words[ASKED_SIZE] = bin < D_BINS ? d_bin_sizes[bin] : 0;
  words[ASKED_TYPE] = type_word(regs);
  words[ASKED_FREE_LIST] = regs->di + D_STATE_FREE_LISTS + bin * 8;
}

static __always_inline void answer(__u64* words, __u64 address, struct outcome* outcome) {
  if (!address || !words[ASKED_SIZE]) return;
  *outcome = (struct outcome){.address = address, .size = words[ASKED_SIZE], .type = words[ASKED_TYPE]};
  words[ASKED_SIZE] = 0;
}

static __always_inline void end_resize(const struct hit* hit, __u64* words, struct outcome* outcome) {
  const __u64 address = words[RESIZED_ADDRESS], before = words[RESIZED_FROM];
  words[RESIZED_FROM] = 0;
  // A block that had to move was allocated and freed under the other probes.
  const __u64 size = before ? large_block_size(words[RESIZED_IN], address) : 0;
  if (!size || size == before) return;
  const struct large_block key = {hit->generation, address};
  const __u64* type = bpf_map_lookup_elem(&large_types, &key);
  *outcome = (struct outcome){address, size, before, type ? *type : 0};
}

static __always_inline __u64 collection_number(const struct hit* hit) {
  return read_user_word(hit->probe->file[D_COLLECTION_COUNTER] + hit->bias);
}

static __always_inline void sweep_heap(const struct hit* hit, __u64* words) {
  const __u64 began = words[COLLECTION_BEGAN];
  words[COLLECTION_BEGAN] = 0;
  if (!began) return;
  // Under the budget, one window can see a collection begin, and a later one see another's end.
  if (words[COLLECTION_NUMBER] == collection_number(hit)) report_pause(hit, bpf_ktime_get_ns() - began, 1);
  struct sweep sweep = {.words[SWEEP_STATE] = hit->regs->di};
  sweep_tracked(hit, &sweep);
  if (!sweep.words[SWEEP_IS_WRONG]) return;
  struct detail* detail = begin_detail();
  if (detail) detail->head.type = D_WRONG_LAYOUT;
  send_message(hit, detail, 0);
}

// A block that changes size is sampled afresh, and then belongs to the line that changed it.
static __always_inline void report(const struct hit* hit, const struct outcome* outcome) {
  struct ap_block block = {.address = outcome->address, .size = outcome->size};
  if (block.size >= PAGE_BYTES) {
    const struct large_block key = {hit->generation, block.address};
    bpf_map_update_elem(&large_types, &key, &outcome->type, BPF_ANY);
  }
  if (!sample(hit->caller.process, &block)) {
    if (outcome->kept_bytes) free_block(hit, 0, block.address);
    return;
  }
  if (!track_block(hit->generation, 0, block.address)) return;
  struct detail* detail = begin_detail();
  if (detail) {
    detail->head.type = outcome->type;
    detail->head.kept_bytes = outcome->kept_bytes;
  }
  report_block(hit, &block, detail, 0, WITH_NATIVE_STACK);
}

static __always_inline bool on_hit(struct hit* hit) {
  const struct pt_regs* regs = hit->regs;
  struct ap_heap* heap = heap_of(hit);
  if (!heap) return false;
  __u64* words = heap->words;
  struct outcome outcome = {};
  switch ((enum d_role)hit->probe->role) {
    case D_SMALL_ALLOCATION:
      ask_small(regs, words);
      answer(words, read_user_word(words[ASKED_FREE_LIST]), &outcome);
      break;
    case D_REFILLED:
      answer(words, read_user_word(words[ASKED_FREE_LIST]), &outcome);
      break;
    case D_LARGE_ALLOCATION:
      words[ASKED_SIZE] = (regs->si + PAGE_BYTES - 1) & ~(__u64)(PAGE_BYTES - 1);
      words[ASKED_TYPE] = type_word(regs);
      words[ASKED_FREE_LIST] = 0;
      break;
    case D_ALLOCATED:
      answer(words, regs->ax, &outcome);
      words[ASKED_SIZE] = 0;
      break;
    case D_FREE:
      if (regs->si % 16 == 0) free_block(hit, 0, regs->si);
      break;
    case D_RESIZE:
      words[RESIZED_IN] = read_user_word(regs->di + D_GC_STATE);
      words[RESIZED_ADDRESS] = regs->si;
      words[RESIZED_FROM] = large_block_size(words[RESIZED_IN], regs->si);
      break;
    case D_RESIZED:
      end_resize(hit, words, &outcome);
      break;
    case D_COLLECTION:
      // The collection at exit scans no stacks, and would leave nothing of what the program held.
      words[COLLECTION_BEGAN] = regs->si & 1 ? 0 : bpf_ktime_get_ns();
      words[COLLECTION_NUMBER] = collection_number(hit);
      break;
    case D_SWEEP:
      sweep_heap(hit, words);
      break;
  }
  if (outcome.address) report(hit, &outcome);
  return false;
}

static __always_inline void on_hit_return(struct hit* hit) { (void)hit; }
