// The profiles below the allocator: keeps their kernel programs and their ledger up to date.
#pragma once

#include <string>
#include <vector>

#include "bpf/pages/page_events.h"
#include "daemon/capture/page_programs.h"
#include "daemon/ingest/ring_reader.h"
#include "profile/model/profile.h"

namespace allocprof {

// The gate's tables are not the program's memory.
bool is_in_gate(const process::AddressSpace& space, uint64_t address);
void record_pages(heap::PageLedger& ledger, heap::ImageId image, const ap_allocation& event, uint32_t stack);
void record_release(heap::PageLedger& ledger, heap::ImageId image, const ap_release& event);

class PageRecorder {
 public:
  // `profiles` names those to record; empty for all that cost other processes next to nothing.
  PageRecorder(capture::Kernel& kernel, Targets& targets, Tracker& tracker,
               const std::vector<std::string>& profiles);

  // Drops the pages that madvise or swapping took away, which no event reports.
  void tick(uint64_t now);
  // Cheap: the work is done if, and on the thread where, a profile is asked for.
  std::shared_ptr<const profile::PageProfiles> snapshot() const;

 private:
  Targets& targets_;
  Tracker& tracker_;
  std::unique_ptr<capture::PagePrograms> programs_;
  std::string why_not_mapped_;  // Empty if it is recorded, as with the next.
  std::string why_not_resident_;
  uint64_t next_sweep_ = 0;
};

}  // namespace allocprof
