// Reads the USDT probes through which a program reports allocations that it has sampled itself. Their
// arguments may be in any register or in memory, so each probe comes with a description of them.
#pragma once

#include "bpf/core/stack.bpf.h"

static __always_inline __u64 read_operand(const struct pt_regs* regs, const struct ap_operand* operand) {
  __u64 value = (__s64)operand->value, base = 0;
  if (operand->kind != AP_OPERAND_CONSTANT) {
    bpf_probe_read_kernel(&base, sizeof base, (const char*)regs + operand->register_offset);
    value += base;
  }
  if (operand->kind == AP_OPERAND_MEMORY) {
    const void* address = (const void*)value;
    value = 0;
    bpf_probe_read_user(&value, ((operand->bytes - 1) & 7) + 1, address);
  }
  const __u64 unused_bits = (64 - 8 * operand->bytes) & 63;
  return value << unused_bits >> unused_bits;
}

static __always_inline void emit_reported(struct pt_regs* regs, const struct caller* caller,
                                          const struct ap_probe* probe) {
  struct ap_block block = {.address = read_operand(regs, &probe->operands[0])};
  if (!block.address) return;
  if (probe->role == AP_ROLE_REPORT_FREE) return emit_free(caller, probe->allocator, block.address, ~0ULL);
  block.size = read_operand(regs, &probe->operands[1]);
  block.weighted_size = read_operand(regs, &probe->operands[2]);
  emit_allocation(regs, caller, &block, probe->allocator);
}
