// Keeps, for each heap, the ranges of addresses whose pages are accounted for. unseen_growth.h sets the pages
// that a process has touched against them.
//
// A recorded block claims the 2 MiB around it, within its own mapping, and the claim outlives the block. So
// an allocator's headers, its fragmentation and the freed memory that it keeps are all accounted for, until
// they are unmapped.
#pragma once

#include "daemon/heap/ledger.h"
#include "daemon/heap/page_ledger.h"
#include "daemon/process/image.h"

struct ap_allocation;

namespace allocprof::ingest {

// The `source` of an extent in PageLedger::claimed. A claim by blocks has a `weight` above 1 if it also
// stands for ranges in which no block happened to be sampled.
enum class Claim : uint8_t {
  kBlocks,
  kStack,
  kExcused,  // The gate touched the page, or the allocator's calls were not being seen at the time.
};

// Whether some of its allocators' calls go unseen, for a reason that its profile already gives.
bool is_in_windows(const process::Image& image);

void claim_block(heap::PageLedger& pages, process::Image& image, const heap::Allocation& block);
// Claims the page of a sampled fault, if the fault itself shows what the page is for.
void claim_page(heap::PageLedger& pages, const process::Image& image, const ap_allocation& fault);

}  // namespace allocprof::ingest
