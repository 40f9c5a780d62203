#include "daemon/inspect/heap_use.h"

namespace allocprof::inspect {
namespace {

double resident_in(const RangeSet& resident, uint64_t start, uint64_t end) {
  return static_cast<double>(resident.bytes_in(start, end));
}

// `start` and `end` bound the room that the block takes. The free space of a page is shared among its blocks
// by the room that each takes there.
template <class UsedOnPage>
void add_recorded(HeapUse& use, const LiveBlock& block, uint64_t start, uint64_t end,
                  const RangeSet& resident, const UsedOnPage& used_on_page) {
  use.is_sampled |= block.weight != 1;
  const double asked =
      block.weight * resident_in(resident, block.start, std::min(block.start + block.size, end));
  if (block.is_collected) {
    use.collected += asked;
    return;
  }
  use.live += asked;
  use.rounding += block.weight * resident_in(resident, start, end) - asked;
  const auto pin = [&](uint64_t page) {
    if (!resident.contains(page)) return;
    const auto own = static_cast<double>(std::min(end, page + kPageSize) - std::max(start, page));
    const double all = std::max(own, static_cast<double>(used_on_page(page)));
    use.pinning[block.stack] += block.weight * (kPageSize - all) * own / all;
  };
  pin(page_of(start));
  if (page_of(end - 1) != page_of(start)) pin(page_of(end - 1));
}

void add_free_space(ListedHeapUse& use, const HeapSpan& span, uint64_t start, uint64_t end,
                    const RangeSet& resident) {
  // malloc_trim keeps the links at the start of a free chunk, and its size at the end.
  constexpr uint64_t kLinkBytes = 40;
  const bool is_glibc = span.allocator == Allocator::kGlibc;
  const uint64_t first = align_up(start + (is_glibc ? kLinkBytes : 0), kPageSize);
  const uint64_t last = page_of(end - (is_glibc ? kWordBytes : 0));
  const double whole_pages = span.kind == HeapSpan::Kind::kSlabs ? 0 : resident_in(resident, first, last);
  use.pinned += resident_in(resident, start, end) - whole_pages;
  if (whole_pages == 0) return;
  if (span.kind == HeapSpan::Kind::kThreadHeapTop && end == span.end) {
    use.thread_tops += whole_pages;
  } else {
    resident.for_each_piece(first, last, [&](uint64_t from, uint64_t to) { use.returnable.add(from, to); });
  }
}

void add_span(ListedHeapUse& use, const HeapSpan& span, const Listing& listing, const RangeSet& resident) {
  use.used += resident_in(resident, span.start, span.end);
  const auto add_gap = [&](uint64_t start, uint64_t end) {
    if (start >= end) return;
    use.used -= resident_in(resident, start, end);
    listing.cached.for_each_piece(
        start, end, [&](uint64_t from, uint64_t to) { use.cached += resident_in(resident, from, to); });
    listing.cached.for_each_gap(
        start, end, [&](uint64_t from, uint64_t to) { add_free_space(use, span, from, to, resident); });
  };
  uint64_t done = span.start;
  for (auto at = listing.blocks.first_after(span.start); at < listing.blocks.size(); at++) {
    const Block block = listing.blocks[at];
    if (block.start >= span.end) break;
    add_gap(done, block.start - block.header_bytes());
    done = block.end();
  }
  add_gap(done, span.end);
}

uint64_t listed_bytes_on(uint64_t page, const BlockTable& blocks) {
  uint64_t bytes = 0;
  for (auto at = blocks.first_after(page); at < blocks.size(); at++) {
    const uint64_t start = blocks[at].start - blocks[at].header_bytes();
    if (start >= page + kPageSize) break;
    bytes += std::min(blocks[at].end(), page + kPageSize) - std::max(start, page);
  }
  return std::min(bytes, kPageSize);
}

}  // namespace

ListedHeapUse measure_listed_heaps(const Listing& listing, std::span<const LiveBlock> recorded,
                                   const RangeSet& resident) {
  ListedHeapUse use;
  for (const HeapSpan& span : listing.spans) {
    if (span.kind == HeapSpan::Kind::kTables) {
      use.tables += resident_in(resident, span.start, span.end);
    } else if (span.kind != HeapSpan::Kind::kUndivided) {
      add_span(use, span, listing, resident);
    }
  }
  uint64_t last_page = UINT64_MAX, last_bytes = 0;
  const auto used_on_page = [&](uint64_t page) {
    if (std::exchange(last_page, page) != page) last_bytes = listed_bytes_on(page, listing.blocks);
    return last_bytes;
  };
  for (const LiveBlock& block : recorded) {
    const BlockTable::Index found = listing.blocks.find(block.start);
    if (found == BlockTable::kNone) continue;
    // A block that starts inside a listed one is a pool's or a collector's.
    const Block listed = listing.blocks[found];
    const bool is_same = listed.start == block.start && listed.size / 2 <= block.real_size + kPageSize;
    add_recorded(use, block, block.start - (is_same ? listed.header_bytes() : 0),
                 is_same ? listed.end() : std::min(listed.end(), block.start + block.real_size), resident,
                 used_on_page);
  }
  return use;
}

HeapUse measure_other_heaps(const RangeSet& heaps, std::span<const LiveBlock> recorded,
                            const RangeSet& resident) {
  HeapUse use;
  RangeSet in_use, pages;
  for (const RangeSet::Run& heap : heaps.runs()) {
    for (const LiveBlock& block : blocks_between(recorded, heap.start, heap.end)) {
      const uint64_t end = std::min(block.start + block.real_size, heap.end);
      in_use.add(block.start, end);
      pages.add(page_of(block.start), align_up(end, kPageSize));
    }
  }
  use.used = static_cast<double>(resident.bytes_in(in_use));
  use.pinned = static_cast<double>(resident.bytes_in(pages.within(heaps))) - use.used;
  use.returnable = resident.within(heaps).without(pages);
  const auto used_on_page = [&](uint64_t page) { return in_use.bytes_in(page, page + kPageSize); };
  for (const LiveBlock& block : recorded) {
    if (heaps.contains(block.start))
      add_recorded(use, block, block.start, block.start + block.real_size, resident, used_on_page);
  }
  return use;
}

}  // namespace allocprof::inspect
