// Tells which pages of a running process have changed, by a hash of each. The kernel's own record of writes
// would need the process's page tables to be changed, and is missing from many kernels.
#pragma once

#include "daemon/inspect/memory/memory_source.h"

namespace allocprof::inspect {

class PageChanges {
 public:
  explicit PageChanges(RangeSet pages);

  // The first look at a page is what later ones are compared with. `page` is null if it could not be read.
  void note(uint64_t address, const Page* page);

  const RangeSet& first_pages() const { return pages_; }
  // A page that was not among the first has changed.
  bool has_changed(uint64_t address) const {
    return !pages_.contains(address) || states_[number_of(address)] == State::kChanged;
  }
  RangeSet changed_among(const RangeSet& pages) const;
  // Whether some page is resident, and yet could never be read.
  bool has_unreadable_page() const { return has_unreadable_page_; }

 private:
  enum class State : uint8_t { kUnseen, kSame, kChanged };

  size_t number_of(uint64_t address) const { return pages_.bytes_in(0, address) / kPageSize; }

  RangeSet pages_;
  std::vector<uint64_t> hashes_;
  std::vector<State> states_;
  bool has_unreadable_page_ = false;
};

}  // namespace allocprof::inspect
