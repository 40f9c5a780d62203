// Reads the pools of D's collector, to learn which blocks a collection has marked and how large a block is
// after a resize. The collector passes neither to any function that could be probed.
#pragma once

#include "bpf/collector/collector.bpf.h"
#include "bpf/runtimes/d/d_runtime.h"

static __always_inline __u32 read_user_u32(__u64 address) {
  __u32 value = 0;
  bpf_probe_read_user(&value, sizeof value, (const void*)address);
  return value;
}

struct pool_search {
  __u64 pools, address, low, high, found;
};

__noinline int narrow_search(struct pool_search* search) {
  if (!search || search->low >= search->high) return 0;
  const __u64 middle = (search->low + search->high) / 2;
  const __u64 pool = read_user_word(search->pools + middle * 8);
  if (search->address < read_user_word(pool + D_POOL_BASE)) {
    search->high = middle;
  } else if (search->address >= read_user_word(pool + D_POOL_TOP)) {
    search->low = middle + 1;
  } else {
    search->found = pool;
    return 0;
  }
  return 1;
}

// Returns the Pool that holds the address, or 0. The pools are sorted, and 24 steps serve for 16 million.
__noinline __u64 find_pool(__u64 state, __u64 address) {
  struct pool_search search = {.pools = read_user_word(state + D_STATE_POOLS),
                               .address = address,
                               .high = read_user_word(state + D_STATE_POOL_COUNT)};
  for (int step = 0; step < 24 && narrow_search(&search); step++) continue;
  return search.found;
}

// Returns 0 unless a large block starts at the address.
__noinline __u64 large_block_size(__u64 state, __u64 address) {
  const __u64 pool = find_pool(state, address);
  if (!pool || address % PAGE_BYTES) return 0;
  const __u64 page = (address - read_user_word(pool + D_POOL_BASE)) / PAGE_BYTES;
  __u8 kind = 0;
  bpf_probe_read_user(&kind, 1, (const void*)(read_user_word(pool + D_POOL_PAGE_KINDS) + page));
  if (kind != D_BINS) return 0;
  return (__u64)read_user_u32(read_user_word(pool + D_POOL_PAGE_RUNS) + page * 4) * PAGE_BYTES;
}

// The words of a sweep. Neighbours share a pool and a word of marks, so the last of each is kept.
enum {
  SWEEP_STATE,
  SWEEP_POOL,
  SWEEP_BASE,
  SWEEP_TOP,
  SWEEP_SHIFT,
  SWEEP_WORD,
  SWEEP_LIVE_BITS,
  SWEEP_IS_WRONG
};

static __always_inline bool enter_pool(__u64* words, __u64 address) {
  const __u64 pool = find_pool(words[SWEEP_STATE], address);
  if (!pool) return false;
  words[SWEEP_POOL] = pool;
  words[SWEEP_BASE] = read_user_word(pool + D_POOL_BASE);
  words[SWEEP_TOP] = read_user_word(pool + D_POOL_TOP);
  words[SWEEP_SHIFT] = read_user_u32(pool + D_POOL_SHIFT);
  words[SWEEP_WORD] = ~0ULL;
  if ((words[SWEEP_SHIFT] != D_SMALL_SHIFT && words[SWEEP_SHIFT] != D_LARGE_SHIFT) ||
      words[SWEEP_TOP] - words[SWEEP_BASE] != read_user_word(pool + D_POOL_PAGE_COUNT) * PAGE_BYTES) {
    words[SWEEP_IS_WRONG] = true;
  }
  return true;
}

__noinline __u64 surviving_address(struct sweep* sweep, __u64 address) {
  if (!sweep) return address;
  __u64* words = sweep->words;
  if ((address < words[SWEEP_BASE] || address >= words[SWEEP_TOP]) && !enter_pool(words, address)) return 0;
  if (words[SWEEP_IS_WRONG]) return address;
  const __u64 bit = (address - words[SWEEP_BASE]) >> (words[SWEEP_SHIFT] & 63), word = bit / 64;
  if (word != words[SWEEP_WORD]) {
    const __u64 pool = words[SWEEP_POOL];
    __u64 live = 0;
    if (bpf_probe_read_user(&live, sizeof live, (void*)(read_user_word(pool + D_POOL_MARKS) + word * 8))) {
      return address;
    }
    // Free blocks start out marked, and unloading a library frees some without passing a probe.
    if (words[SWEEP_SHIFT] == D_SMALL_SHIFT)
      live &= ~read_user_word(read_user_word(pool + D_POOL_FREE_BITS) + word * 8);
    words[SWEEP_WORD] = word;
    words[SWEEP_LIVE_BITS] = live;
  }
  return words[SWEEP_LIVE_BITS] >> (bit % 64) & 1 ? address : 0;
}
