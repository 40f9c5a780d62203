// Every block that is in use in a process, by address. There can be hundreds of millions, so each takes one
// word, and an index by page finds the block that a pointer leads into.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "daemon/inspect/memory/huge_pages.h"

namespace allocprof::inspect {

enum class Allocator : uint8_t { kGlibc, kJemalloc, kPymalloc };
// These are the values of a profile's `allocator` label.
constexpr std::array<std::string_view, 3> kAllocatorNames{"glibc", "jemalloc", "python"};

// User addresses lie below this, so a pointer's higher bits can only be a tag.
constexpr uint64_t kAddressLimit = uint64_t{1} << 47;

struct Block {
  uint64_t start = 0;
  uint64_t size = 0;  // What the program may use.
  Allocator allocator = Allocator::kGlibc;

  uint64_t end() const { return start + size; }
  uint64_t header_bytes() const { return allocator == Allocator::kGlibc ? 8 : 0; }
  // glibc's lists of free chunks point to a chunk's start, which is the last word of the block before it.
  bool ends_with_chunk_at(uint64_t address) const {
    return allocator == Allocator::kGlibc && address == end() - 8;
  }
  // What the block takes from the heap, which is what its allocator's statistics count.
  uint64_t bytes() const { return size + header_bytes(); }
};

class BlockTable {
 public:
  using Index = uint32_t;
  static constexpr Index kNone = UINT32_MAX;

  void reserve(size_t count) { reserve_huge(entries_, count); }
  // Blocks may come in any order. The start and the size must be multiples of 8.
  void add(const Block& block);
  // Sorts the blocks, and drops any that overlaps an earlier one or for which `is_dropped`. That sees them in
  // order. Lookups work only after this.
  template <class Predicate>
  void seal(const Predicate& is_dropped) {
    sort();
    size_t kept = 0;
    uint64_t previous_end = 0;
    for (Index at = 0; at < size(); at++) {
      const Block block = (*this)[at];
      if (block.start < previous_end) continue;
      previous_end = block.end();
      if (!is_dropped(block)) entries_[kept++] = entries_[at];
    }
    entries_.resize(kept);
    build_index();
  }

  Index size() const { return static_cast<Index>(entries_.size()); }
  Block operator[](Index at) const {
    const uint64_t entry = entries_[at], start = start_of(entry), words = entry & kLargeMark;
    return {start, words != kLargeMark ? words * 8 : large_sizes_.at(start),
            static_cast<Allocator>(entry >> kSizeBits & 3)};
  }
  void prefetch(Index at) const { __builtin_prefetch(entries_.data() + at); }
  // Returns the block that a pointer leads into, with any tag ignored.
  Index find(uint64_t pointer) const { return may_hold(pointer) ? search(pointer % kAddressLimit) : kNone; }
  // Starts the load from memory that find() would wait for.
  void prefetch_target(uint64_t pointer) const {
    if (may_hold(pointer)) prefetch(guess(pointer % kAddressLimit).likely);
  }
  // Returns the first block that ends after the address, or size().
  Index first_after(uint64_t address) const;

 private:
  // An entry holds the start in words, the allocator in two bits, and the size in words.
  static constexpr int kSizeBits = 18;
  static constexpr int kStartShift = kSizeBits + 2;
  static constexpr uint64_t kLargeMark = (1 << kSizeBits) - 1;

  // A stretch of pages on most of which blocks start.
  struct Stretch {
    uint64_t start = 0;
    size_t first_page = 0;  // In `first_on_page_`.
    size_t pages = 0;
  };

  // The blocks that start on an address's page, and where among them the first that starts after it may be.
  struct Guess {
    Index first = 0;
    Index last = 0;
    Index likely = 0;
  };
  static constexpr int kZoneShift = 32;

  // Most words are no pointers, and this tells so quickly.
  bool may_hold(uint64_t pointer) const {
    return zones_[pointer % kAddressLimit >> kZoneShift] &&
           pointer % kAddressLimit >= stretches_.front().start;
  }
  Guess guess(uint64_t address) const;
  static uint64_t start_of(uint64_t entry) { return (entry >> kStartShift) * 8; }
  void sort();
  void build_index();
  Index search(uint64_t address) const;

  std::vector<uint64_t> entries_;
  std::map<uint64_t, uint64_t> large_sizes_;
  std::vector<Stretch> stretches_;
  std::vector<Index> first_on_page_;                  // The first block that starts on each page or after it.
  std::bitset<(kAddressLimit >> kZoneShift)> zones_;  // Whether each 4 GiB has any block.
};

}  // namespace allocprof::inspect
