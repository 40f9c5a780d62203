// Chooses the images that a query needs, and takes only their part of the ledger. This runs on the event
// thread, so `top --pid` on a machine with thousands of profiled processes copies and adds up one of them.
#pragma once

#include <span>

#include "daemon/heap/page_ledger.h"
#include "daemon/snapshot/heap_stats_builder.h"
#include "profile/model/image_filter.h"

namespace allocprof {

// As much of an image as it takes to choose.
struct ImageLink {
  heap::ImageId id = 0;
  heap::ImageId parent = 0;
  uint32_t pid = 0;
  bool oom_killed = false;
};

class ImageChoice {
 public:
  // `images` are all that there are, sorted by id.
  ImageChoice(std::span<const ImageLink> images, const profile::ImageFilter& filter, bool with_peaks);

  bool is_partial() const { return is_partial_; }
  // The images that the filter names, sorted by id.
  const std::vector<heap::ImageId>& selected() const { return selected_; }
  // The images that the profile must describe, sorted by id. These are the selected ones and their ancestors,
  // which allocated what they inherited. With peaks they include descendants, whose blocks are in a tree's
  // peak.
  const std::vector<heap::ImageId>& listed() const { return listed_; }

  heap::Snapshot take_blocks(const heap::Ledger& ledger) const;
  heap::PageLedger take_pages(const heap::PageLedger& ledger) const;
  HeapStatsSnapshot take_stats(const heap::Ledger& ledger, bool with_lifetimes, uint64_t time) const;

 private:
  bool with_peaks_;
  bool is_partial_ = false;
  std::vector<heap::ImageId> selected_;
  std::vector<heap::ImageId> counted_;  // Those whose samples the profile has.
  std::vector<heap::ImageId> listed_;
};

}  // namespace allocprof
