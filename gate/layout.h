// The sizes and offsets that the stubs, in assembly, share with the C++ side; state.h checks them.
#pragma once

#define GATE_STUB_BYTES 128
// Each 64 KiB of stack has a countdown, in a cache line of its own. With 4,096 of them, fewer than one in 50
// of 64 running threads shares one.
#define GATE_STACK_SHIFT 16
#define GATE_SLOT_BITS 12
#define GATE_SLOT_SHIFT 6
// One counter for each 16 bytes, the alignment of blocks. With 10,000 sampled blocks live, one free in 100
// takes the slow path for nothing.
#define GATE_FILTER_BITS 20
#define GATE_FILTER_SHIFT 4
// As in bpf/core/strata.h.
#define GATE_STRATA 2048
#define GATE_STRATUM_FACTOR 101

// Offsets into State.
#define GATE_WORKSPACE_OFFSET 0
#define GATE_REAL_OFFSET 8
// Offsets into Workspace, which begins with the countdowns.
#define GATE_WEIGHTS_OFFSET (1 << (GATE_SLOT_BITS + GATE_SLOT_SHIFT))
#define GATE_FILTER_OFFSET (GATE_WEIGHTS_OFFSET + 8 * GATE_STRATA)
