// Stratified sampling, which lets a quiet site be seen beside a busy one. The gate and the kernel's sampler
// both use it, so it is C, with integers only.
//
// One interval for a whole process is set by its busiest site: beside 500 MB/s of churn, a leak of 5 kB/s
// would get a sample every five minutes. So calls are sorted into strata by what is at hand without
// unwinding: the size, the return address and the depth of the stack. A stratum is sampled at the process's
// interval or at its own, whichever is finer. A sample that only its own interval would have taken is an
// extra sample.
//
// A stratum's interval is set by its level. Each extra sample raises the level, and time lowers all levels
// alike, so the active strata share the extra samples evenly. A call's interval depends on earlier calls
// alone and goes with its sample, which keeps the estimates unbiased. For the same reason threads may race
// here. All zero is the initial state.
#pragma once

#include <linux/types.h>

enum {
  AP_STRATA = 2048,  // With more, a large program would have too few samples for each.
  // It keeps a step in size or depth from cancelling the step to a neighbouring call.
  AP_STRATUM_FACTOR = 101,
  // Below this level every call is taken, so a site that allocates now and then is counted in full.
  AP_FIRST_SAMPLED_LEVEL = 8,
  AP_TOP_LEVEL = 112,  // An interval of 1 GiB.
};

struct ap_stratum {
  __u32 zero_at;  // The round in which its level will have fallen to 0.
  // Only the gate knows these two, which count extra samples.
  __u16 live;
  __u16 freed;  // Those that have not yet been held against the stratum.
};

struct ap_strata {
  __u64 updated_at;
  __u64 progress;  // Towards the next round, in nanoseconds.
  __u64 recent;    // Extra samples in about the last second, times AP_RECENT_SCALE.
  __u32 round;     // Each lowers every level by one.
  __u32 unused;
  struct ap_stratum all[AP_STRATA];
};

enum { AP_RECENT_SCALE = 256 };

// Only the low bits of the stack pointer count, so that threads which run the same code share a stratum.
// gate/stubs.S does the same arithmetic.
static inline __u32 ap_stratum_index(__u64 return_address, __u64 sp, __u64 leading_zeros_of_size) {
  return ((sp + leading_zeros_of_size) * AP_STRATUM_FACTOR + return_address) & (AP_STRATA - 1);
}

// Four levels double the interval. Larger steps would make the weights, and so the estimates, more uneven.
static inline __u64 ap_level_interval(__u32 level) {
  if (level < AP_FIRST_SAMPLED_LEVEL) return 0;
  const __u32 steps = (level < AP_TOP_LEVEL ? level : (__u32)AP_TOP_LEVEL) - AP_FIRST_SAMPLED_LEVEL;
  const __u64 sixteenths = 0x1b171310U >> (steps % 4 * 8) & 0xff;  // 16, 19, 23 or 27.
  return sixteenths << (steps / 4);
}

static inline __u32 ap_stratum_level(const struct ap_strata* strata, const struct ap_stratum* stratum) {
  const __u32 left = stratum->zero_at - strata->round;
  // The interval doubles with each 256 live samples, which give the stratum's bytes to about a tenth. So a
  // leak that goes on for days does not fill the gate's table.
  const __u32 least = stratum->live / 64;
  const __u32 level = left <= AP_TOP_LEVEL && left > least ? left : least;
  return level < AP_TOP_LEVEL ? level : (__u32)AP_TOP_LEVEL;
}

static inline void ap_count_extra_sample(struct ap_strata* strata, struct ap_stratum* stratum) {
  // When a program starts on hundreds of strata at once, they all rise in a few large steps.
  const __u64 flood = strata->recent / AP_RECENT_SCALE;
  __u64 level = ap_stratum_level(strata, stratum) + 1 + (flood * flood >> 16);
  // Blocks that are freed are no leak, so their stratum gets a quarter of the samples.
  const __u16 freed = stratum->freed;
  if (freed != 0) {
    stratum->freed = freed - 1;
    level += 3;
  }
  stratum->zero_at = strata->round + (level < AP_TOP_LEVEL ? (__u32)level : (__u32)AP_TOP_LEVEL);
  strata->recent += AP_RECENT_SCALE;
}

// Lets time pass, and returns whether the levels have fallen. A round takes twice as long for each 32 extra
// samples a second, so one or two active strata get about 45 a second, and all 2,048 get about 250. A
// `slowdown` above 1 divides those rates by nearly as much.
static inline int ap_lower_levels(struct ap_strata* strata, __u64 now, __u64 slowdown) {
  const __u64 round_nanos = 10000000, second = 1000000000;
  __u64 elapsed = now - strata->updated_at;
  if ((__s64)elapsed < (__s64)(round_nanos / 4)) return 0;
  if (elapsed > 64 * second) elapsed = 64 * second;
  strata->updated_at = now;
  const __u64 recent = strata->recent, halvings = recent * slowdown / AP_RECENT_SCALE / 32;
  const __u64 progress = strata->progress + (halvings < 32 ? elapsed >> halvings : 0);
  strata->recent = recent * second / (second + elapsed);
  strata->progress = progress % round_nanos;
  strata->round += (__u32)(progress / round_nanos);
  return progress >= round_nanos;
}
