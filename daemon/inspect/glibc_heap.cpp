#include "daemon/inspect/glibc_heap.h"

namespace allocprof::inspect {
namespace {

// The comments give the names in glibc's malloc/malloc.c and arena.c.
constexpr uint64_t kChunkAlignment = 16;                  // MALLOC_ALIGNMENT
constexpr uint64_t kSmallestChunk = 32;                   // MINSIZE
constexpr uint64_t kPreviousInUse = 1;                    // PREV_INUSE
constexpr uint64_t kHasOwnMapping = 2;                    // IS_MMAPPED
constexpr uint64_t kChunkFlags = 7;                       // SIZE_BITS
constexpr uint64_t kArenaHeapBytes = uint64_t{64} << 20;  // HEAP_MAX_SIZE; each heap is aligned to it.

}  // namespace

uint64_t GlibcHeapReader::word(uint64_t address) {
  const uint64_t page = address - address % process::kPageSize;
  if (page != page_address_) {
    page_address_ = page;
    if (!resident_.contains(page) || !memory_.read(page, std::as_writable_bytes(std::span(page_))))
      page_.fill(0);
  }
  return page_[address % process::kPageSize / 8];
}

// A chunk's size is its second word, and whether it is in use is a bit of the next one's.
std::optional<RangeSet> GlibcHeapReader::walk_from(uint64_t chunk, uint64_t start, uint64_t end,
                                                   size_t& chunks) {
  RangeSet used;
  for (uint64_t previous = start;; chunks++) {
    const uint64_t header = word(chunk + 8), size = header & ~kChunkFlags;
    if (chunks == 0 && (header & kPreviousInUse) == 0) return std::nullopt;
    if ((header & kPreviousInUse) != 0) used.add(previous, chunk + 8);
    // A full heap is closed by chunks too small to use; one that is still growing, by its free top.
    if (chunks > 0 && end - chunk <= kSmallestChunk && size < kSmallestChunk) return used;
    if (size < kSmallestChunk || size % kChunkAlignment != 0 || size > end - chunk ||
        (header & kHasOwnMapping) != 0) {
      return std::nullopt;
    }
    if (size == end - chunk) return used;
    previous = chunk + 8;
    chunk += size;
  }
}

std::optional<RangeSet> GlibcHeapReader::walk(uint64_t start, uint64_t end) {
  // An arena's state, or a static program's thread-local data, comes before the first chunk.
  constexpr uint64_t kLongestPreamble = 16384;
  // Other data can pass for a few chunks. A walk that fails after more was in a real heap that changed
  // meanwhile, so it is tried again from the same start.
  constexpr size_t kChunksByChance = 8;
  constexpr int kAttempts = 3;
  int attempts = 0;
  for (uint64_t first = start; first < std::min(end, start + kLongestPreamble);) {
    size_t chunks = 0;
    if (auto used = walk_from(first, start, end, chunks)) return used;
    page_address_ = 0;
    if (chunks <= kChunksByChance) {
      first += kChunkAlignment;
    } else if (++attempts == kAttempts) {
      break;
    }
  }
  return std::nullopt;
}

std::optional<GlibcHeapReader::Heap> GlibcHeapReader::heap_at(uint64_t start, uint64_t limit) {
  constexpr uint64_t kLongestHeapHeader = 64;
  const auto fits = [&](uint64_t size) {
    return size != 0 && size % process::kPageSize == 0 && size <= limit - start;
  };
  if (const uint64_t size = word(start + 8) - kHasOwnMapping; word(start) == 0 && fits(size)) {
    Heap heap{start + size, RangeSet()};
    heap.used->add(start, heap.end);
    return heap;
  }
  // A thread's heap starts with a heap_info: ar_ptr, prev, size and mprotect_size.
  const uint64_t arena = word(start), size = word(start + 16), largest_size = word(start + 24);
  if (start % kArenaHeapBytes != 0 || arena < kArenaHeapBytes ||
      arena % kArenaHeapBytes > kLongestHeapHeader || !fits(size) || largest_size < size ||
      largest_size > kArenaHeapBytes) {
    return std::nullopt;
  }
  return Heap{start + (fits(largest_size) ? largest_size : size), walk(start, start + size)};
}

}  // namespace allocprof::inspect
