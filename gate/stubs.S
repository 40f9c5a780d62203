// The fast path: one stub for each row of entry_points.def, GATE_STUB_BYTES apart. A stub may use rax, r10 and
// r11, and r9 unless its function has six arguments. It leaves by a jump, so the real function sees the program's own call.
#include <cet.h>

#include "gate/layout.h"

.hidden allocprof_gate_state, allocprof_gate_slow_path

.macro function name
  .globl \name
  .hidden \name
  .type \name, @function
\name:
  .cfi_startproc
.endm

.macro end_function name
  .cfi_endproc
  .size \name, . - \name
.endm

// Sets rax to the offset of this thread's countdown. The gate has no thread-local storage, so the stack pointer
// chooses. The multiplication drops its high bits in few bytes: malloc's path just fits one cache line.
.macro find_countdown
  imul $1 << (32 - GATE_SLOT_BITS - GATE_STACK_SHIFT), %esp, %eax
  shr $32 - GATE_SLOT_BITS - GATE_SLOT_SHIFT, %eax
  and $-(1 << GATE_SLOT_SHIFT), %eax
.endm

// Subtracts the size times the weight of the call's stratum; see sampler.h. Weights are negated, so the sum carries
// unless the countdown is too small or the product is 0. Either stops the call, and nothing is stored then.
.macro count_down size
  lzcnt \size, %rax
  add %esp, %eax
  imul $GATE_STRATUM_FACTOR, %eax, %eax
  add (%rsp), %eax
  and $GATE_STRATA - 1, %eax
  mov allocprof_gate_state + GATE_WORKSPACE_OFFSET(%rip), %r10
  mov GATE_WEIGHTS_OFFSET(%r10, %rax, 8), %r11
  imul \size, %r11
  jo 1f
  find_countdown
  add (%r10, %rax), %r11
  jnc 1f
  mov %r11, (%r10, %rax)
.endm

// A product that overflows is a call that fails, and what it subtracts does not matter.
.macro count_down_product count, size
  mov \count, %r9
  imul \size, %r9
  count_down %r9
.endm

// The workspace is aligned, so r10b is 0. Unlike a constant, it lets the comparison fuse with the jump.
.macro test_filter block=%edi
  imul $1 << (32 - GATE_FILTER_BITS - GATE_FILTER_SHIFT), \block, %eax
  shr $32 - GATE_FILTER_BITS, %eax
  mov allocprof_gate_state + GATE_WORKSPACE_OFFSET(%rip), %r10
  cmp %r10b, GATE_FILTER_OFFSET(%r10, %rax)
  jne 1f
.endm

.macro stub name, shape
  .org allocprof_gate_stubs + row * GATE_STUB_BYTES, 0xcc
  .ifc \shape, kHook
    .hidden allocprof_gate_hook_\name
    jmp allocprof_gate_hook_\name
  .else
    check_\shape
    jmp *allocprof_gate_state + GATE_REAL_OFFSET + 8 * row(%rip)
1:  mov $row, %r11d
    jmp allocprof_gate_detour
  .endif
  .set row, row + 1
.endm

.macro check_kSize
  count_down %rdi
.endm
.macro check_kSizeAlign
  count_down %rdi
.endm
.macro check_kAlignSize
  count_down %rsi
.endm
.macro check_kCountSize
  count_down_product %rdi, %rsi
.endm
.macro check_kOutAlignSize
  count_down %rdx
.endm
.macro check_kResize
  test_filter
  count_down %rsi
.endm
.macro check_kResizeOrFree
  check_kResize
.endm
.macro check_kResizeCount
  test_filter
  count_down_product %rsi, %rdx
.endm
.macro check_kResizeInPlace
  check_kResize
.endm
.macro check_kHeapSize
  count_down %rsi
.endm
.macro check_kHeapSizeAlign
  count_down %rsi
.endm
.macro check_kHeapCountSize
  count_down_product %rsi, %rdx
.endm
.macro check_kHeapResize
  test_filter %esi
  count_down %rdx
.endm
.macro check_kHeapResizeOrFree
  check_kHeapResize
.endm
// These are rare, and always take the slow path. The first may have six arguments.
.irp shape, kHeapResizeCount, kString, kReleaseHeap, kShadowed, kUncounted, kOpenLibrary, kOpenNamespace
  .macro check_\shape
    jmp 1f
  .endm
.endr
.macro check_kFree
  test_filter
.endm

.text
.balign 64
.set row, 0
function allocprof_gate_stubs
#define ENTRY(name, shape, scope, twin) stub name, shape
#include "gate/entry_points.def"
end_function allocprof_gate_stubs

// Lays out a Call (slow_path.cpp) for row r11. The slow path either makes the call itself, or leaves it to
// be made from here with no frame of ours on the stack.
.balign 16
function allocprof_gate_detour
  find_countdown
  mov allocprof_gate_state + GATE_WORKSPACE_OFFSET(%rip), %r10
  add %rax, %r10
  .irp register, r10, r10, r11, r9, r8, rcx, rdx, rsi, rdi
    push %\register
    .cfi_adjust_cfa_offset 8
  .endr
  mov %rsp, %rdi
  call allocprof_gate_slow_path
  mov %rdx, %r11
  .irp register, rdi, rsi, rdx, rcx, r8, r9, r10, r10, r10
    pop %\register
    .cfi_adjust_cfa_offset -8
  .endr
  test %r11, %r11
  jz 1f
  jmp *%r11
1:ret
end_function allocprof_gate_detour

// One-byte nops, which the kernel emulates. It would rewrite a five-byte one into a call.
// gate.bpf.h tells them apart by their place in this line.
.balign 64
.irp name, allocprof_gate_allocated, allocprof_gate_resizing, allocprof_gate_freed, allocprof_gate_noticed
  .balign 16
  function \name
    nop
    ret
  end_function \name
.endr

.section .rodata
.balign 8
.globl allocprof_gate_interval
.hidden allocprof_gate_interval
.type allocprof_gate_interval, @object
.size allocprof_gate_interval, 8
allocprof_gate_interval:
  .quad -1

// By this name the daemon knows whose frames to leave out of stacks.
.section .allocprof_gate, "a", @progbits
  .byte 0

.section .note.GNU-stack, "", @progbits
