#include "daemon/inspect/heap_use.h"

#include "daemon/inspect/glibc_heap.h"

namespace allocprof::inspect {
namespace {

uint64_t page_of(uint64_t address) { return address - address % process::kPageSize; }

// The free space of a page is shared among its blocks by the room that each takes there.
double pinned_on_page(uint64_t page, uint64_t start, uint64_t end, const RangeSet& used) {
  const uint64_t page_end = page + process::kPageSize;
  const auto own = static_cast<double>(std::min(end, page_end) - std::max(start, page));
  const double all = std::max(own, static_cast<double>(used.bytes_in(page, page_end)));
  return (process::kPageSize - all) * own / all;
}

}  // namespace

void HeapUse::add(const Region& region, std::span<const LiveBlock> blocks, const RangeSet& resident) {
  RangeSet recorded;
  for (const LiveBlock& block : blocks) {
    if (!region.used) recorded.add(block.start, std::min(block.start + block.real_size, region.end));
  }
  const RangeSet& in_use = region.used ? *region.used : recorded;
  RangeSet pages;
  for (const RangeSet::Run& run : in_use.runs())
    pages.add(page_of(run.start), page_of(run.end - 1) + process::kPageSize);
  const uint64_t used_bytes = resident.bytes_in(in_use), page_bytes = resident.bytes_in(pages);
  used += static_cast<double>(used_bytes);
  pinned += static_cast<double>(page_bytes - used_bytes);
  returnable += static_cast<double>(resident.bytes_in(region.start, region.end) - page_bytes);

  for (const LiveBlock& block : blocks) {
    is_sampled |= block.weight != 1;
    const uint64_t start = block.start - (region.used ? kChunkHeaderBytes : 0);
    const uint64_t end = block.start + block.real_size;
    const double asked =
        block.weight * static_cast<double>(resident.bytes_in(block.start, block.start + block.size));
    if (block.is_collected) {
      collected += asked;
      continue;
    }
    live += asked;
    rounding += block.weight * static_cast<double>(resident.bytes_in(start, end)) - asked;
    const auto pin = [&](uint64_t page) {
      if (resident.contains(page))
        pinning[block.stack] += block.weight * pinned_on_page(page, start, end, in_use);
    };
    pin(page_of(start));
    if (page_of(end - 1) != page_of(start)) pin(page_of(end - 1));
  }
}

}  // namespace allocprof::inspect
