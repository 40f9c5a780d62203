// Applies the records of mmap, brk and page faults to the ledgers of the mapped and resident profiles.
#pragma once

#include "bpf/pages/page_events.h"
#include "daemon/heap/page_ledger.h"
#include "daemon/process/address_space.h"

namespace allocprof::ingest {

// In its code or its static data.
bool is_in_gate(const process::AddressSpace& space, uint64_t address);
// Whether a new mapping or page is the gate's, and so not the program's memory.
bool is_for_gate(const process::AddressSpace& space, const heap::RangeLedger& mapped, heap::ImageId image,
                 const ap_allocation& event);
void record_pages(heap::PageLedger& ledger, heap::ImageId image, const ap_allocation& event, uint32_t stack,
                  uint32_t mapped_by);
void record_release(heap::PageLedger& ledger, heap::ImageId image, const ap_release& event);

}  // namespace allocprof::ingest
