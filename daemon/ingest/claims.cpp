#include "daemon/ingest/claims.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "daemon/ingest/pages.h"

namespace allocprof::ingest {
namespace {

// A huge page, since touching one block can bring a whole one in.
constexpr uint64_t kClaimBytes = uint64_t{2} << 20;
constexpr uint64_t kEndOfUserMemory = uint64_t{1} << 56;

struct Stretch {
  uint64_t start = 0;
  uint64_t end = 0;
};

// Narrows `stretch` to the extent that holds `address` or, if none does, to the space between two extents.
// Returns the extent.
const heap::Extent* narrow(Stretch& stretch, const heap::Extents& extents, uint64_t address) {
  const auto next = extents.upper_bound(address);
  if (next != extents.begin()) {
    const auto& [start, extent] = *std::prev(next);
    if (extent.end > address) {
      stretch = {std::max(stretch.start, start), std::min(stretch.end, extent.end)};
      return &extent;
    }
    stretch.start = std::max(stretch.start, extent.end);
  }
  if (next != extents.end()) stretch.end = std::min(stretch.end, next->first);
  return nullptr;
}

// The unclaimed stretch around `address` that lies in its mapping. The break moves in small steps, which all
// belong to one heap.
Stretch within_mapping(Stretch free, const heap::Extents& mappings, uint64_t address) {
  Stretch narrowed = free;
  const heap::Extent* mapping = narrow(narrowed, mappings, address);
  return mapping != nullptr && mapping->source == AP_FROM_BRK ? free : narrowed;
}

// A large calloc or realloc fills its block before it is recorded, and may have been judged meanwhile.
void reconsider(const heap::PageLedger& pages, process::Image& image, Stretch claim) {
  process::Growth& growth = image.growth;
  if (!growth.is_certain || claim.end - claim.start < growth.unseen->most_bytes / 2) return;
  const heap::Extents& touched = pages.resident.extents(image.heap);
  const auto first = touched.lower_bound(claim.start);
  if (first != touched.end() && first->first < claim.end) growth.is_certain = false;
}

}  // namespace

bool is_in_windows(const process::Image& image) { return !image.observation.unknown_live_allocators.empty(); }

void claim_block(heap::PageLedger& pages, process::Image& image, const heap::Allocation& block) {
  // A sampled block stands for three times its due, so that a heap is seldom left short by chance.
  constexpr double kGenerosity = 3;
  const uint64_t size = std::max<uint64_t>({block.size, block.real_size, 1});
  if (block.address >= kEndOfUserMemory || size >= kEndOfUserMemory || !(block.chance > 0)) return;
  const double unsampled =
      std::min(static_cast<double>(size) * (1 / block.chance - 1), static_cast<double>(kEndOfUserMemory));
  image.growth.widest_interval = std::max(image.growth.widest_interval, static_cast<uint64_t>(unsampled));

  double stands_for = unsampled > 0 ? static_cast<double>(size) + kGenerosity * unsampled : 0;
  const uint64_t end = block.address + size;
  for (uint64_t at = block.address; at < end;) {
    Stretch claim{at & ~(kClaimBytes - 1), (end + kClaimBytes - 1) & ~(kClaimBytes - 1)};
    if (narrow(claim, pages.claimed.extents(image.heap), at) == nullptr) {
      claim = within_mapping(claim, pages.mapped.extents(image.heap), at);
      const auto bytes = static_cast<double>(claim.end - claim.start);
      const double weight =
          std::clamp(std::round(std::exchange(stands_for, 0) / bytes), 1.0, double{UINT16_MAX});
      pages.claimed.add(image.heap, claim.start,
                        {.end = claim.end,
                         .weight = static_cast<uint16_t>(weight),
                         .source = static_cast<uint8_t>(Claim::kBlocks)});
      image.growth.beyond_claims -= bytes * weight;
      reconsider(pages, image, claim);
    }
    at = claim.end;
  }
}

void claim_page(heap::PageLedger& pages, const process::Image& image, const ap_allocation& fault) {
  // A stack is first touched at the stack pointer, or above it within the newest frames.
  constexpr uint64_t kBelowPointer = 4096, kAbovePointer = uint64_t{1} << 20;
  constexpr size_t kStackPointer = 7;  // Its DWARF number.
  const uint64_t start = fault.block.address, end = start + fault.block.size;
  const uint64_t pointer = fault.stack.registers[kStackPointer];
  const bool is_excused = fault.header.time < image.growth.seen_from ||
                          fault.header.time > image.growth.seen_until || is_in_windows(image) ||
                          is_in_gate(*image.space, fault.stack.ip);
  const bool is_stack = end + kBelowPointer > pointer && start < pointer + kAbovePointer &&
                        pages.mapped.find(image.heap, start) == pages.mapped.find(image.heap, pointer);
  if ((!is_excused && !is_stack) || pages.claimed.find(image.heap, start) != nullptr) return;
  pages.claimed.add(
      image.heap, start,
      {.end = end, .source = static_cast<uint8_t>(is_excused ? Claim::kExcused : Claim::kStack)});
}

}  // namespace allocprof::ingest
