// Loads the kernel programs of the mapped and resident profiles, and drops from the resident one the pages
// that have gone without an event.
#pragma once

#include <string>
#include <vector>

#include "daemon/capture/kernel.h"
#include "daemon/capture/page_programs.h"
#include "daemon/ingest/images.h"
#include "daemon/mailbox.h"
#include "daemon/snapshot/recorded_pages.h"

namespace allocprof {

class PageRecorder {
 public:
  // `profiles` names those to record; empty for all that cost other processes next to nothing.
  PageRecorder(capture::Kernel& kernel, ingest::Images& images, Mailbox& mailbox,
               const std::vector<std::string>& profiles);

  void tick(uint64_t now);
  std::shared_ptr<const profile::PageProfiles> snapshot(heap::PageLedger ledger) const {
    return recorded_pages(std::move(ledger), why_not_mapped_, why_not_resident_);
  }

 private:
  ingest::Images& images_;
  Mailbox& mailbox_;
  std::unique_ptr<capture::PagePrograms> programs_;
  std::string why_not_mapped_;  // Empty if it is recorded, as with the next.
  std::string why_not_resident_;
  uint64_t next_sweep_ = 0;
};

}  // namespace allocprof
