// The tables of a large heap are read at random, and on small pages most of that time goes on misses of the
// TLB.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <vector>

namespace allocprof::inspect {

// Room that is never filled takes no memory.
template <class T>
void reserve_huge(std::vector<T>& table, size_t count) {
  constexpr uintptr_t kHugePageBytes = 2 << 20;
  table.reserve(count);
  const auto start = reinterpret_cast<uintptr_t>(table.data());
  const uintptr_t first = (start / kHugePageBytes + 1) * kHugePageBytes, end = start + count * sizeof(T);
  if (first + kHugePageBytes <= end)
    madvise(reinterpret_cast<void*>(first), (end - first) / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
}

}  // namespace allocprof::inspect
