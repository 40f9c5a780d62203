// The writable memory of the part of the gate that samples Python's objects.
//
// CPython gets its objects through two tables of functions, "mem" and "obj", and the gate's stubs take the
// places of those functions: python_tables.h puts them there, python_stubs.S is the fast path, and
// python_slow_path.cpp the rest. Samples share the address table and the probe points with malloc's.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "gate/growth_tracker.h"
#include "gate/notices.h"
#include "gate/python_layout.h"
#include "gate/state.h"

namespace allocprof::gate {

// CPython's PyMemAllocatorEx.
struct AllocatorTable {
  enum Function : uint8_t { kMalloc, kCalloc, kRealloc, kFree, kFunctions };

  uint64_t context;
  uint64_t functions[kFunctions];
};

// A type whose dead objects CPython keeps on a free list. The sizes are those of its blocks.
struct ListedType {
  uint64_t address;
  uint16_t head_bytes;  // Before the object, for the garbage collector.
  uint16_t bytes;
  uint16_t item_bytes;
};

// Where one interpreter keeps what the gate changes. It is the same for as long as the interpreter is loaded.
struct PythonPlaces {
  enum Domain : uint8_t { kMemory, kObject, kRaw, kDomains };
  static constexpr size_t kMostTypes = 14;

  Range code;  // Empty if the process has no Python that the gate knows.
  uint64_t tables[kDomains];
  uint64_t runtime;  // Of _PyRuntime.
  uint64_t tracer;   // Of the pointer to the reference tracer; 0 before 3.13.
  // PyInterpreterState_Head and PyInterpreterState_Main, which only load a pointer; 0 in a free-threaded
  // build.
  uint64_t interpreter_getters[2];
  uint64_t type_offset;  // Of ob_type in an object. ob_size follows it.
  ListedType types[kMostTypes];

  explicit operator bool() const { return code.end != 0; }
};

// Where the stubs lead.
struct PythonRoutes {
  // Requests of 1 to this many bytes are sampled here. The rest go on to malloc, whose stubs sample them. It
  // is 0 under PYTHONMALLOC=malloc, where the stubs serve only the tracer.
  uint64_t largest;
  uint64_t real[PYTHON_ROWS];
  uint64_t wants_tracer;
  // The interpreter has not yet read PYTHONMALLOC, after which it may overwrite the tables.
  uint64_t awaits_configuration;
  PythonPlaces places;
};

// One thread's countdown. All zero is the state before the first draw.
struct alignas(64) ThreadSlot {
  uint64_t bytes;
  bool is_fresh;              // The next object to be created is in a block that the table has just given.
  bool reached_malloc;        // The realloc that is under way was passed on to the C library.
  uint32_t announced_thread;  // The thread that has told the daemon that it passes over calls.
  uint64_t interval;          // The mean that `bytes` was drawn with.
  uint64_t random;            // 0 until it is seeded.
};

// What changes as the process runs. All zero is the initial state.
struct ObjectSampling {
  ThreadSlot slots[1 << PYTHON_SLOT_BITS];
  Pace pace;
  Notice announced;  // What the daemon was last told is sampled.
  GrowthTracker growth;
};

struct PythonState {
  PythonRoutes routes;
  ObjectSampling sampling;
};

// pymalloc passes larger requests on to malloc.
inline constexpr uint64_t kLargestOfPymalloc = 512;

// The size of the block that a free-threaded Python's mimalloc gives: four classes to each doubling, and from
// 128 KiB whole slices.
constexpr uint64_t mimalloc_size(uint64_t size) {
  constexpr uint64_t kLargestInClasses = 128 << 10, kSlice = 64 << 10;
  if (size <= 8) return 8;
  const uint64_t step =
      size > kLargestInClasses ? kSlice : std::max<uint64_t>(std::bit_floor(size - 1) / 4, 16);
  return (size + step - 1) & -step;
}

// What is added to an address to make its key in the address table. Blocks are aligned, so these keep it
// apart from the key that malloc's stubs would use, while all share one counter of the filter.
inline constexpr uint64_t kObjectKey = 1;
inline constexpr uint64_t kCandidateKey = 2;

static_assert(offsetof(PythonState, routes.largest) == PYTHON_LARGEST_OFFSET);
static_assert(offsetof(PythonState, routes.real) == PYTHON_REAL_OFFSET);
static_assert(offsetof(PythonState, sampling.slots) == PYTHON_SLOTS_OFFSET);
static_assert(sizeof(ThreadSlot) == 1 << PYTHON_SLOT_SHIFT && offsetof(ThreadSlot, bytes) == 0);
static_assert(offsetof(ThreadSlot, is_fresh) == PYTHON_IS_FRESH_OFFSET);
static_assert(offsetof(ThreadSlot, reached_malloc) == PYTHON_REACHED_MALLOC_OFFSET);

}  // namespace allocprof::gate
