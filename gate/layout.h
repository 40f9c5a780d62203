// The numbers that stubs.S and the C++ side must agree on; state.h checks them.
#pragma once

#define GATE_STUB_BYTES 128
#define GATE_STACK_SHIFT 16
#define GATE_SLOT_BITS 15
#define GATE_SLOT_SHIFT 6
#define GATE_FILTER_BITS 20
#define GATE_FILTER_SHIFT 4

// Offsets into the gate's state.
#define GATE_REAL_OFFSET 0
#define GATE_SLOTS_OFFSET 0x1000
#define GATE_FILTER_OFFSET 0x201000
