// Lists the blocks that are in use in a process by reading its allocators' own structures, so it needs no
// profile and no symbol. Each allocator has a walker, which claims the memory that it can account for. The
// bytes are not trusted, and may change meanwhile: what does not add up is left unclaimed, and is reported.
#pragma once

#include <optional>

#include "daemon/inspect/memory/reader.h"
#include "daemon/inspect/walkers/block_table.h"

namespace allocprof::inspect {

// A range of an allocator's memory.
struct HeapSpan {
  enum class Kind : uint8_t {
    kTrimmable,      // Blocks, between which whole free pages can be given back on request.
    kThreadHeapTop,  // The same, except for the free space at its end.
    kSlabs,          // Blocks, whose free neighbours stay until all of them are free.
    kTables,         // The allocator's own.
    kUndivided,      // Part of a heap that could not be divided into blocks. It is not claimed.
  };
  uint64_t start = 0;
  uint64_t end = 0;
  Allocator allocator = Allocator::kGlibc;
  Kind kind = Kind::kTrimmable;
};

struct AllocatorTotals {
  uint64_t blocks = 0;
  uint64_t bytes = 0;
  uint64_t cached_bytes = 0;  // Freed into threads' caches, which the allocator counts as in use.
  uint64_t own_bytes = 0;     // In use by the allocator's own counters.

  bool is_present() const { return blocks != 0 || own_bytes != 0; }
  bool agrees() const;
};

struct Listing {
  BlockTable blocks;
  std::vector<HeapSpan> spans;  // Sorted and disjoint.
  RangeSet claimed;
  RangeSet tables;
  RangeSet cached;
  std::vector<uint64_t> words_in_tables;  // Pointers by which an allocator may hold blocks of its own.
  std::array<AllocatorTotals, kAllocatorNames.size()> totals;
  uint64_t undivided_bytes = 0;
  uint64_t first_damage = 0;  // Identifies the first thing that did not add up; 0 if all did.
  bool is_cut_short = false;

  const AllocatorTotals& totals_of(Allocator allocator) const {
    return totals[static_cast<size_t>(allocator)];
  }
};

Listing list_blocks(MemorySource& source, const Layout& layout, Reader& reader);

// Says what is wrong with a listing, in sentences. A running process's lists and counters are often caught in
// the middle of a change, so for one of those only a large difference is told.
std::vector<std::string> describe_damage(const Listing& listing, bool is_running);

}  // namespace allocprof::inspect
