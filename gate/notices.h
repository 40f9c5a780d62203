// What the gate tells the daemon besides allocations, as the arguments of allocprof_gate_noticed.
#pragma once

#include <cstdint>

namespace allocprof::gate {

enum class Notice : uint64_t {
  kCovers = 1,            // A preloaded gate now samples the library that holds this code address.
  kDeclined = 2,          // A preloaded gate stays out of this program, for this Refusal.
  kDropped = 3,           // A sample of this size was lost because the address table is full.
  kMissedFree = 4,        // This address came back while still tracked: its free went around the gate.
  kStarted = 5,           // A preloaded gate has named all that it covers, and begins to sample.
  kHeapReleased = 6,      // Blocks were freed without being named.
  kSampling = 7,          // Calls may be passed over from now on, at this interval.
  kStartedLate = 8,       // Other libraries' constructors have run before a preloaded gate's.
  kBypassed = 9,          // Calls go around the gate, in the way of this Bypass.
  kObjects = 20,          // The objects of the Python at this code address are sampled from now on.
  kObjectsAndReuse = 21,  // Those of that Python are, and also those that it takes from its free lists.
};

// The ways, other than a saved pointer, in which allocations can go around the gate.
enum class Bypass : uint8_t {
  kNamespace,     // dlmopen has loaded a second copy of the allocator.
  kShadowedLibc,  // Something calls the C library's allocator although another comes first.
  kInnerCalls,    // The library that provides malloc may do other work, and call it directly.
  kRewrittenPlt,  // glibc has turned a PLT entry into a direct jump.
  kUncounted,     // A function was called whose blocks the gate cannot count.
};

// Why the gate stays out of a process.
enum class Refusal : uint64_t {
  kNone,
  kOwnAllocator,
  kNoLibc,
  kStarting,
  kOtherGate,
  kSanitizer,
  kWriteRefused,
  kNoClock,
  kMemoryLimit,
  kLockLimit,
};

}  // namespace allocprof::gate
