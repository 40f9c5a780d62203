// Whether a process's resource limits leave room for the gate's memory. Whatever the gate maps, the program
// cannot, so the gate stays out of a process that might miss it. The constructor and the daemon both ask.
#pragma once

#include <sys/resource.h>

#include <cstdint>

#include "gate/state.h"
#include "gate/system_call.h"

namespace allocprof::gate {

struct MemoryLimit {
  uint64_t limit;
  uint64_t used;

  // The gate takes under 1% of what is left. A program that comes closer than that to its limit already
  // depends on the size of its environment and the versions of its libraries.
  constexpr bool has_room_for(uint64_t bytes) const { return limit >= used && (limit - used) / 128 >= bytes; }
};

inline MemoryLimit own_limit(int resource, uint64_t used) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  system_call(SYS_prlimit64, 0, resource, 0, &limit);
  return {limit.rlim_cur, used};
}

constexpr uint64_t sampling_bytes(uint64_t buckets) {
  return sizeof(Workspace) + buckets * sizeof(AddressBucket);
}

// How many buckets the table gets, under RLIMIT_AS and RLIMIT_DATA; 0 if the gate must stay out.
constexpr uint64_t affordable_buckets(uint64_t interval, const MemoryLimit& space, const MemoryLimit& data) {
  const auto fits = [&](uint64_t buckets) {
    return space.has_room_for(sampling_bytes(buckets)) && data.has_room_for(sampling_bytes(buckets));
  };
  if (interval != kAdaptive && fits(AddressTable::kFixedBuckets)) return AddressTable::kFixedBuckets;
  return fits(AddressTable::kAdaptiveBuckets) ? AddressTable::kAdaptiveBuckets : 0;
}

// mlockall fails if the whole address space exceeds RLIMIT_MEMLOCK. Where it does so already, the gate
// changes nothing.
constexpr bool could_fail_mlockall(const MemoryLimit& locked, uint64_t buckets) {
  return locked.used <= locked.limit && !locked.has_room_for(sampling_bytes(buckets));
}

}  // namespace allocprof::gate
