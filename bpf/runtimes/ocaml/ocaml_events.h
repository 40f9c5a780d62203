// What the kernel programs for OCaml 4.13 and the daemon both read: the probes' roles and parameters, and the
// records that carry stacks and the progress of the watchpoints.
#pragma once

#include "bpf/collector/collector_events.h"

// A limit check is the jump to the collector that ends every small allocation. If it is taken, the block
// comes into being where the program resumes.
enum ap_ocaml_role {
  // Parameters: the descriptor's return address, its count of blocks' address, and the size of a lone block.
  AP_OCAML_NATIVE_CHECK = 1,
  AP_OCAML_STUB_CHECK,  // In caml_allocN and its kin; the return address is on the stack.
  AP_OCAML_NATIVE_RESUME,
  AP_OCAML_C_CHECK,  // Parameters: see ap_ocaml_term.
  AP_OCAML_C_RESUME,
  AP_OCAML_INTERPRETER_LARGE,  // The interpreter calls caml_alloc_shr without saving its registers.
  AP_OCAML_LAST_CHECK = AP_OCAML_INTERPRETER_LARGE,

  AP_OCAML_LARGE,
  AP_OCAML_UNMARSHALLING,
  AP_OCAML_UNMARSHALLED,
  AP_OCAML_BIGARRAY,
  AP_OCAML_PROMOTED,
  AP_OCAML_MINOR_HEAP_EMPTY,  // Parameter: whether the checks have no probes.
  AP_OCAML_MARKED,
  AP_OCAML_COMPACTING,
  AP_OCAML_MINOR_PAUSE,
  AP_OCAML_MAJOR_PAUSE,
};

// At a check in C, the header that is about to be written is parameter 0 plus the terms in 1 and 2.
// Registers are numbered as in instructions: rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8...
static inline __u64 ap_ocaml_term(__u32 register_number, __u32 factor) {
  return (__u64)factor << 32 | register_number;
}

// A file's parameters. All but the two registers are addresses as linked.
enum ap_ocaml_parameter {
  AP_OCAML_STATE,
  AP_OCAML_HEAP_START,
  AP_OCAML_CODE_BEGIN,  // The interpreter, or all native OCaml code.
  AP_OCAML_CODE_END,
  // Native programs.
  AP_OCAML_DESCRIPTORS,
  AP_OCAML_DESCRIPTORS_MASK,
  AP_OCAML_FIRST_STUB,
  AP_OCAML_LAST_STUB,
  // Bytecode.
  AP_OCAML_START_CODE,
  AP_OCAML_CODE_SIZE,
  AP_OCAML_EXE_NAME,
  AP_OCAML_PC_REGISTER,
  AP_OCAML_SP_REGISTER,
};

// This much stack holds the 256 frames that the decoders keep, at 64 bytes a frame.
enum { AP_OCAML_STACK_BYTES = 16384, AP_OCAML_PATH_BYTES = 4096 };

// This is followed by the bytes of the stack. A block that comes without a stack has that of the block
// before.
struct ap_ocaml_stack {
  __u64 pc;  // 0 before any OCaml code has run.
  __u64 sp;
  __u64 handler;         // Bytecode: the innermost exception handler's place on the stack.
  __u16 in_interpreter;  // Bytecode: `pc` is the interpreter's own, and is not on the stack.
  __u16 is_cut;
  __u32 length;
};

// A block's type word is its tag or, with this, its place among those of a native allocation.
enum { AP_OCAML_NATIVE_BLOCK = 256 };

enum ap_ocaml_message {
  AP_OCAML_PROGRAM = 1,     // ap_ocaml_range of the bytecode, then the name of its file
  AP_OCAML_BIGARRAY_STACK,  // ap_ocaml_stack
  AP_OCAML_CHECKS_UNUSED,   // The watchpoints have taken over.
};

struct ap_ocaml_range {
  __u64 start;
  __u64 bytes;
};

// The AP_SAMPLER_REPORT of the watchpoints: how far the program has got in its minor heap, which fills from
// its end. In a detail with AP_BY_SAMPLER, `interval` is how many of the block's bytes could have been hit.
struct ap_watch_report {
  struct ap_header header;
  __u64 heap_start, heap_end;
  __u64 cycle;        // How often the heap has been emptied.
  __u64 cycle_nanos;  // How long the cycle before took; 0 if that is not known.
  __u64 cycle_bytes;  // In the first report of a cycle, what the one before allocated. Otherwise 0.
  __u64 position;
  __u64 is_hit;  // `position` is a watched word that has just been written.
};

enum { AP_WATCHPOINTS = 4 };  // x86 has four debug registers for addresses.
// Waking the daemon to move all four takes tens of microseconds, so they stay put for at least this long.
enum { AP_SHORTEST_WATCH_NANOS = 1000000 };

// True if the heap fills too fast for the daemon to follow each hit.
static inline int ap_is_hurried(__u64 cycle_nanos) {
  return cycle_nanos && cycle_nanos < AP_SHORTEST_WATCH_NANOS;
}
