#include "daemon/ingest/pages.h"

#include <algorithm>

#include "daemon/process/page_map.h"
#include "gate/own_mapping.h"

namespace allocprof::ingest {

using process::kPageSize;

// Its code is its first segment, and its tables are the last.
bool is_in_gate(const process::AddressSpace& space, uint64_t address) {
  return std::ranges::any_of(space.mappings(), [&](const process::Mapping& code) {
    if (!code.module->is_profiler_code) return false;
    return std::ranges::any_of(code.module->file->segments(), [&](const binary::Segment& segment) {
      return address - code.start - segment.address < segment.memory_size;
    });
  });
}

bool is_for_gate(const process::AddressSpace& space, const heap::RangeLedger& mapped, heap::ImageId image,
                 const ap_allocation& event) {
  constexpr size_t kDescriptor = 8;  // The DWARF number of mmap's fifth argument.
  const uint64_t address = event.block.address;
  if (event.header.allocator == AP_FROM_MMAP)
    return static_cast<int64_t>(event.stack.registers[kDescriptor]) == gate::kOwnMappingMark;
  if (event.header.allocator != AP_FROM_FAULT) return false;
  // Nothing but the gate touches its tables, and it may also be the first to touch a block of the program's.
  return is_in_gate(space, address) ||
         (is_in_gate(space, event.stack.ip) && mapped.find(image, address) == nullptr);
}

void record_pages(heap::PageLedger& ledger, heap::ImageId image, const ap_allocation& event, uint32_t stack,
                  uint32_t mapped_by) {
  const uint64_t start = event.block.address;
  heap::Extent extent{.end = start + event.block.size,
                      .stack = stack,
                      .mapped_by = mapped_by,
                      .source = event.header.allocator};
  if (extent.source != AP_FROM_FAULT) {
    if (extent.source == AP_FROM_MREMAP) {
      extent.source = AP_FROM_MMAP;
    } else {
      ledger.resident.release(image, start, extent.end);
      if (extent.source == AP_FROM_MMAP) ledger.claimed.release(image, start, extent.end);
    }
    return ledger.mapped.add(image, start, extent);
  }
  if (event.block.size == kPageSize) {
    // A huge page that has been split goes on counting for its unsampled pages, and so for this one.
    const heap::Extent* old = ledger.resident.find(image, start);
    if (old != nullptr && old->weight == 1) return;
    extent.weight = AP_PAGE_SAMPLING;
  }
  ledger.resident.add(image, start, extent);
}

void record_release(heap::PageLedger& ledger, heap::ImageId image, const ap_release& event) {
  const uint64_t end = event.address + event.length;
  if (event.stays_mapped == 0) ledger.mapped.release(image, event.address, end);
  for (heap::RangeLedger* contents : {&ledger.resident, &ledger.claimed}) {
    contents->release(image, event.address + event.moved_length, end);
    contents->move(image, event.address, event.address + event.moved_length, event.moved_to);
  }
}

}  // namespace allocprof::ingest
