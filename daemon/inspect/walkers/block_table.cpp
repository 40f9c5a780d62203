#include "daemon/inspect/walkers/block_table.h"

#include <algorithm>

#include "daemon/inspect/memory/memory_source.h"

namespace allocprof::inspect {

void BlockTable::add(const Block& block) {
  if (block.start >= kAddressLimit || block.size == 0 || block.size > kAddressLimit - block.start) return;
  const uint64_t words = std::min(block.size / 8, kLargeMark);
  if (words == kLargeMark) large_sizes_[block.start] = block.size;
  entries_.push_back(block.start / 8 << kStartShift | static_cast<uint64_t>(block.allocator) << kSizeBits |
                     words);
}

void BlockTable::sort() {
  if (!std::ranges::is_sorted(entries_)) std::ranges::sort(entries_);
}

void BlockTable::build_index() {
  // A longer gap starts a new stretch, so that a huge block or an unused range costs nothing.
  constexpr uint64_t kLongestGap = 64 * kPageSize;
  stretches_.clear();
  first_on_page_.clear();
  uint64_t next_page = 0;
  for (Index at = 0; at < size(); at++) {
    const uint64_t start = start_of(entries_[at]);
    if (stretches_.empty() || start >= next_page + kLongestGap) {
      next_page = page_of(start);
      stretches_.push_back({next_page, first_on_page_.size()});
    }
    for (; next_page <= start; next_page += kPageSize) {
      first_on_page_.push_back(at);
      stretches_.back().pages++;
    }
    for (uint64_t zone = start >> kZoneShift; zone <= ((*this)[at].end() - 1) >> kZoneShift; zone++)
      zones_[zone] = true;
  }
  first_on_page_.push_back(size());
}

// A page's blocks are mostly of one size, so a guess by the offset saves the cache misses of a search.
BlockTable::Guess BlockTable::guess(uint64_t address) const {
  const Stretch& stretch = *std::prev(std::ranges::upper_bound(stretches_, address, {}, &Stretch::start));
  const size_t page = stretch.first_page + std::min((address - stretch.start) / kPageSize, stretch.pages - 1);
  const Index first = first_on_page_[page], last = first_on_page_[page + 1];
  return {first, last, first + static_cast<Index>((last - first) * (address % kPageSize) / kPageSize)};
}

BlockTable::Index BlockTable::search(uint64_t address) const {
  auto [first, last, after] = guess(address);
  while (after < last && start_of(entries_[after]) <= address) after++;
  while (after > first && start_of(entries_[after - 1]) > address) after--;
  return after > 0 && address < (*this)[after - 1].end() ? after - 1 : kNone;
}

BlockTable::Index BlockTable::first_after(uint64_t address) const {
  const auto after =
      static_cast<Index>(std::ranges::upper_bound(entries_, address, {}, start_of) - entries_.begin());
  return after > 0 && (*this)[after - 1].end() > address ? after - 1 : after;
}

}  // namespace allocprof::inspect
