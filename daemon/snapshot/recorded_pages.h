// The mapped and resident profiles of a snapshot. Their work is done only if, and on the thread where, one of
// them is asked for.
#pragma once

#include <string>
#include <vector>

#include "daemon/heap/page_ledger.h"
#include "profile/model/profile.h"

namespace allocprof {

// A page that the ledger holds resident and the process does not. No event reports what madvise or swapping
// takes away.
struct AbsentPage {
  uint64_t address = 0;
  uint64_t serial = 0;
};

// None if the process has ended.
std::vector<AbsentPage> absent_pages(uint32_t pid, const heap::Extents& extents);
// Leaves a page that has been touched anew, or moved, since it was found absent.
void drop_pages(heap::RangeLedger& ledger, heap::ImageId image, const std::vector<AbsentPage>& absent);

// Each reason is empty if that profile is recorded.
std::shared_ptr<const profile::PageProfiles> recorded_pages(heap::PageLedger ledger,
                                                            std::string why_not_mapped,
                                                            std::string why_not_resident);

}  // namespace allocprof
