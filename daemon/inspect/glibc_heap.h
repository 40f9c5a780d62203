// Reads which chunks of a glibc heap are in use from the heap itself, so that this is known whatever was
// sampled and whenever the attach came. The process runs on meanwhile, and its bytes are not trusted.
#pragma once

#include <array>
#include <optional>

#include "daemon/inspect/range_set.h"
#include "daemon/process/page_map.h"

namespace allocprof::inspect {

// The size field that precedes each block.
constexpr uint64_t kChunkHeaderBytes = 8;

class GlibcHeapReader {
 public:
  struct Heap {
    uint64_t end = 0;
    std::optional<RangeSet> used;  // Empty if the chunks do not add up, as when the heap changed meanwhile.
  };

  GlibcHeapReader(const process::PageMap& memory, const RangeSet& resident)
      : memory_(memory), resident_(resident) {}

  // Returns the chunks in use between these addresses, if they hold a heap.
  std::optional<RangeSet> walk(uint64_t start, uint64_t end);
  // Returns a thread's arena or an mmapped chunk, if one starts at this page and ends by `limit`.
  std::optional<Heap> heap_at(uint64_t start, uint64_t limit);

 private:
  std::optional<RangeSet> walk_from(uint64_t chunk, uint64_t start, uint64_t end, size_t& chunks);
  // Returns 0 if the page is not resident, since reading it would make it so.
  uint64_t word(uint64_t address);

  const process::PageMap& memory_;
  const RangeSet& resident_;
  uint64_t page_address_ = 0;
  std::array<uint64_t, process::kPageSize / 8> page_{};
};

}  // namespace allocprof::inspect
