// Decides whether a probed allocation is recorded. Copying a stack costs several times a trap, so a busy
// process records only a sample. The arithmetic is in sampling.h.
#pragma once

#include "bpf/core/sampling.h"
#include "bpf/core/shared.bpf.h"

// Decides whether this block is taken, and notes the interval that decided.
static __always_inline bool sample(struct ap_process* process, struct ap_block* block) {
  const bool adaptive = process->settings.flags & AP_ADAPTIVE;
  block->interval = process->settings.interval;
  if (adaptive) block->interval = ap_paced_interval(&process->pace, block->size, bpf_ktime_get_ns());
  // A burst of deep stacks can fill the ring long before the pace reacts; an estimate beats a loss.
  enum { FULL_RING_INTERVAL = 256 << 10 };
  const struct ap_globals* all = get_globals();
  if (adaptive && block->interval < FULL_RING_INTERVAL && all && !ring_is_below(all, SAMPLE_ABOVE)) {
    block->interval = FULL_RING_INTERVAL;
  }
  if (block->interval && bpf_get_prandom_u32() >= ap_chance(block->size, block->interval)) {
    process->usage.passed_over_at = block->interval;
    return false;
  }
  if (adaptive) process->pace.samples++;
  return true;
}
