// Which allocations are taken. Integer arithmetic only: the kernel decides with it, and the daemon weighs
// with the same function, so its rounding causes no bias.
#pragma once

#include "bpf/core/events.h"

#define AP_CERTAIN (1ULL << 32)

// 1 - exp(-size / interval), in units of 1 / AP_CERTAIN. An empty block counts as one byte.
static inline __u64 ap_chance(__u64 size, __u64 interval) {
  if (size == 0) size = 1;
  if (interval == 0 || size / 20 >= interval) return AP_CERTAIN;
  if (size >> 31) {
    size >>= 16;
    interval >>= 16;
    if (size >> 31 || interval == 0) return AP_CERTAIN;
  }
  __u64 x = (size << 32) / interval;
  // A short series is accurate for small x, and 1 - exp(-2x) = p * (2 - p) leads back from there.
  const int is_large = x >= AP_CERTAIN / 8;
  if (is_large) x >>= 8;
  const __u64 square = x * x >> 32;
  __u64 chance = x - square / 2 + (square * x >> 32) / 6;
  for (int i = 0; is_large && i < 8 && chance < AP_CERTAIN; i++)
    chance = 2 * chance - (chance * chance >> 32);
  if (chance > AP_CERTAIN) return AP_CERTAIN;
  return chance ? chance : 1;
}

enum {
  AP_SAMPLES_PER_SECOND = 2000,
  AP_BURST_SAMPLES = 50000,  // Taken in full before sampling starts; earned back at the rate above.
  AP_PERIOD_SAMPLES = 256,
  AP_PERIOD_NANOS = 250000000,
  AP_LARGEST_INTERVAL = 1 << 30,
};

static inline void ap_end_period(struct ap_pace* pace, __u64 now) {
  const __u64 allowed = (now - pace->period_start) / (1000000000 / AP_SAMPLES_PER_SECOND) + 1;
  const __u64 samples = pace->samples, calls = pace->calls + 1;
  __u64 interval = pace->interval, used = pace->burst_used;
  used = used > allowed ? used - allowed : 0;
  used += samples;
  if (used > AP_BURST_SAMPLES) used = AP_BURST_SAMPLES;

  if (calls <= allowed) {
    interval = 0;
  } else if (interval == 0) {
    if (used == AP_BURST_SAMPLES) interval = pace->small_bytes / allowed + 1;
  } else {
    interval = samples * 4 < allowed ? interval / 4 + 1 : interval * samples / allowed + 1;
  }
  pace->interval = interval < AP_LARGEST_INTERVAL ? interval : AP_LARGEST_INTERVAL;
  pace->burst_used = used;
  pace->period_start = now;
  pace->calls = pace->samples = pace->small_bytes = 0;
}

// The interval for this call. It depends on earlier calls alone, which keeps the weights unbiased; for the
// same reason, threads may race here.
static inline __u64 ap_paced_interval(struct ap_pace* pace, __u64 size, __u64 now) {
  if (pace->samples >= AP_PERIOD_SAMPLES || (__s64)(now - pace->period_start) >= AP_PERIOD_NANOS) {
    ap_end_period(pace, now);
  }
  pace->calls++;
  pace->small_bytes += size < 4096 ? size : 4096;
  return pace->interval;
}
