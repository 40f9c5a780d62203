// The sizes and offsets that Python's stubs, in assembly, share with the C++ side; python_state.h checks
// them.
#pragma once

#define PYTHON_STUB_BYTES 128

// A row is a stub. Each of the two tables has four, in the order of the table's functions.
#define PYTHON_MEMORY_ROWS 0
#define PYTHON_OBJECT_ROWS 4
#define PYTHON_RAW_REALLOC_ROW 8
#define PYTHON_TRACER_ROW 9
#define PYTHON_ROWS 10

// A thread's slot is chosen by the page of its thread pointer. Stacks lie an odd number of pages apart, so
// threads that were started one after another get different slots.
#define PYTHON_SLOT_BITS 7
#define PYTHON_SLOT_SHIFT 6
#define PYTHON_THREAD_SHIFT 12

// What the tracer subtracts from the countdown for an object of any size, which it would take long to find.
#define PYTHON_REUSE_BYTES 64

// Offsets into PythonState.
#define PYTHON_LARGEST_OFFSET 0
#define PYTHON_REAL_OFFSET 8
#define PYTHON_SLOTS_OFFSET 448
// Offsets into ThreadSlot, which begins with the countdown.
#define PYTHON_IS_FRESH_OFFSET 8
#define PYTHON_REACHED_MALLOC_OFFSET 9
