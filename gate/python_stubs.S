// The fast path for Python's objects: a stub for each function of CPython's two allocator tables, one for the
// raw table's realloc, and the reference tracer. They are PYTHON_STUB_BYTES apart, and may use rax, rcx and r8 to
// r11. Each table function has a context before its usual arguments.
#include <cet.h>

#include "gate/layout.h"
#include "gate/python_layout.h"

.hidden allocprof_gate_state, allocprof_gate_python, allocprof_gate_python_slow_path

// This thread's slot is at (r10, rax). Unlike malloc's stubs, these choose it by the thread pointer, because a
// stub and the tracer must find the same one from different depths of the stack.
.macro find_slot
  mov %fs:0, %eax
  shr $PYTHON_THREAD_SHIFT - PYTHON_SLOT_SHIFT, %eax
  and $((1 << PYTHON_SLOT_BITS) - 1) << PYTHON_SLOT_SHIFT, %eax
  lea allocprof_gate_python + PYTHON_SLOTS_OFFSET(%rip), %r10
.endm

// Nothing is stored on a borrow, so a countdown of 0 stops every call.
.macro subtract bytes
  mov (%r10, %rax), %r11
  sub \bytes, %r11
  jb 1f
  mov %r11, (%r10, %rax)
.endm

.macro count_down size
  .if row >= PYTHON_OBJECT_ROWS
    movb $1, PYTHON_IS_FRESH_OFFSET(%r10, %rax)
  .endif
  lea -1(\size), %r11
  cmp allocprof_gate_python + PYTHON_LARGEST_OFFSET(%rip), %r11
  jae 2f
  subtract \size
2:
.endm

// Leaves the counter for this block at (r8, r9).
.macro find_counter block
  mov \block, %r9d
  shr $GATE_FILTER_SHIFT, %r9d
  and $(1 << GATE_FILTER_BITS) - 1, %r9d
  mov allocprof_gate_state + GATE_WORKSPACE_OFFSET(%rip), %r8
.endm

.macro test_filter
  find_counter %esi
  cmpb $0, GATE_FILTER_OFFSET(%r8, %r9)
  jne 1f
.endm

.macro begin_stub
  .org allocprof_gate_python_stubs + row * PYTHON_STUB_BYTES, 0xcc
.endm

.macro go_on
  jmp *allocprof_gate_python + PYTHON_REAL_OFFSET + 8 * row(%rip)
.endm

.macro end_stub
1:mov $row, %ecx
  jmp allocprof_gate_python_slow_path
  .set row, row + 1
.endm

.macro table_stubs
  begin_stub  // malloc(context, size)
  find_slot
  count_down %rsi
  go_on
  end_stub

  begin_stub  // calloc(context, count, size); Python has checked their product.
  mov %rsi, %r9
  imul %rdx, %r9
  find_slot
  count_down %r9
  go_on
  end_stub

  begin_stub  // realloc(context, block, size)
  test_filter
  find_slot
  count_down %rdx
  go_on
  end_stub

  begin_stub  // free(context, block)
  test_filter
  go_on
  end_stub
.endm

.text
.balign 64
.globl allocprof_gate_python_stubs
.hidden allocprof_gate_python_stubs
.type allocprof_gate_python_stubs, @function
allocprof_gate_python_stubs:
  .cfi_startproc
  .set row, PYTHON_MEMORY_ROWS
  table_stubs
  table_stubs

  // A block from malloc stays there however small it becomes, and only this call shows it.
  begin_stub
  find_slot
  movb $1, PYTHON_REACHED_MALLOC_OFFSET(%r10, %rax)
  go_on
  .set row, row + 1

  // tracer(object, event, argument) is told of each object that is created, as event 0, or destroyed. One that
  // is created with no call to the table just before has come from a free list.
  begin_stub
  test %esi, %esi
  jnz 3f
  find_slot
  cmpb $0, PYTHON_IS_FRESH_OFFSET(%r10, %rax)
  je 2f
  movb $0, PYTHON_IS_FRESH_OFFSET(%r10, %rax)
3:xor %eax, %eax
  ret
  // Its block begins at the object or 16 bytes before, and those two counters are neighbours.
2:lea -16(%rdi), %ecx
  find_counter %ecx
  cmpw $0, GATE_FILTER_OFFSET(%r8, %r9)
  jne 1f
  subtract $PYTHON_REUSE_BYTES
  xor %eax, %eax
  ret
  end_stub
  .cfi_endproc
.size allocprof_gate_python_stubs, . - allocprof_gate_python_stubs

.section .note.GNU-stack, "", @progbits
