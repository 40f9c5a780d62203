// What the walkers share: the process to read, and the listing that they fill.
#pragma once

#include "daemon/inspect/walkers/listing.h"

namespace allocprof::inspect {

class Walk {
 public:
  Walk(MemorySource& process, const Layout& mappings, Reader& memory);

  void add_block(const Block& block) {
    if (listing_.blocks.size() < most_blocks_) return listing_.blocks.add(block);
    listing_.is_cut_short = true;
  }
  void add_span(const HeapSpan& span);
  void note_damage(uint64_t address);
  AllocatorTotals& totals(Allocator allocator) { return listing_.totals[static_cast<size_t>(allocator)]; }
  // Returns the resident anonymous memory that no walker has taken so far, less the files' own data.
  RangeSet unclaimed() const;
  // Returns where the private anonymous memory that holds the address ends, or 0 if it is of another kind.
  uint64_t end_of_anonymous(uint64_t address) const;

  Listing finish() &&;

  MemorySource& source;
  const Layout& layout;
  Reader& reader;
  // A walker may find out only later that a block is free. It then gives the block's start here.
  std::vector<uint64_t> freed;
  std::vector<uint64_t> cached;
  std::vector<uint64_t> words_in_tables;

 private:
  Listing listing_;
  RangeSet anonymous_;
  uint64_t most_blocks_;
};

void walk_jemalloc(Walk& walk);
void walk_glibc(Walk& walk);
void walk_pymalloc(Walk& walk);

}  // namespace allocprof::inspect
