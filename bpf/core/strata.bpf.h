// Decides whether a probed call of a malloc-like function is recorded, by the strata of strata.h. A call
// falls in the same stratum as under the gate, so what the daemon knows of a site holds when the gate takes
// over.
#pragma once

#include "bpf/core/sample.bpf.h"
#include "bpf/core/strata.h"

// Few processes are busy under uprobes at once. Those that share an entry share its extra samples, without
// bias.
enum { STRATA_TABLES = 16 };

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, STRATA_TABLES);
  __type(key, __u32);
  __type(value, struct ap_strata);
} strata_tables SEC(".maps");

// BPF has no such instruction. This has no branches, which the verifier would have to follow.
static __always_inline __u64 leading_zeros(__u64 value) {
  for (int shift = 1; shift < 64; shift *= 2) value |= value >> shift;
  barrier_var(value);
  return 64 - __builtin_popcountll(value);
}

// `sp` is where the call's return address lies.
static __always_inline void choose_stratum(struct ap_block* block, __u64 sp) {
  block->stratum = 1 + ap_stratum_index(read_user_word(sp), sp, leading_zeros(block->size));
}

// Like sample(), for a block whose stratum has been chosen. It is a function of its own so that it is
// verified only once.
__noinline int sample_in_stratum(struct ap_block* block) {
  struct caller caller = {};
  if (!block || !find_caller(&caller)) return 0;
  struct ap_process* process = caller.process;
  const __u32 table = process->generation % STRATA_TABLES;
  struct ap_strata* strata = bpf_map_lookup_elem(&strata_tables, &table);
  if (!strata || !(process->settings.flags & AP_ADAPTIVE) || !ring_is_below(caller.globals, SAMPLE_ABOVE)) {
    block->stratum = block->level = 0;
    return sample(process, block);
  }

  const __u64 now = bpf_ktime_get_ns(), shared = ap_paced_interval(&process->pace, block->size, now);
  __u64 index = block->stratum - 1;
  barrier_var(index);
  struct ap_stratum* stratum = &strata->all[index & (AP_STRATA - 1)];
  ap_lower_levels(strata, now, 1);
  const __u64 own = ap_level_interval(ap_stratum_level(strata, stratum));
  const __u32 draw = bpf_get_prandom_u32();
  block->interval = own < shared ? own : shared;
  if (draw >= ap_chance(block->size, block->interval)) {
    process->usage.passed_over_at = shared;
    return 0;
  }
  if (draw < ap_chance(block->size, shared)) {
    process->pace.samples++;
  } else {
    ap_count_extra_sample(strata, stratum);
  }
  block->level = ap_stratum_level(strata, stratum);
  return 1;
}
