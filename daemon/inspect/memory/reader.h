// Reads a process's resident pages through a small cache, so that a heap of any size is walked in constant
// memory. It reads ahead while addresses rise, and a page that is in the snapshot comes from there.
#pragma once

#include <functional>

#include "daemon/inspect/memory/memory_source.h"

namespace allocprof::inspect {

class Reader {
 public:
  // Is told of each page that comes from the process. The page is null if it could not be read.
  using OnFetch = std::function<void(uint64_t address, const Page* page)>;

  Reader(MemorySource& source, const RangeSet& pages, const Snapshot* snapshot = nullptr,
         OnFetch on_fetch = {});

  const RangeSet& pages() const { return pages_; }

  // Returns the page that holds the address, or null if it cannot be read. It lasts until the next call.
  const Page* page(uint64_t address) {
    if (page_of(address) != last_address_) select(page_of(address));
    return last_page_;
  }
  // Returns 0 if it cannot be read. The address is rounded down to a word.
  uint64_t word(uint64_t address) {
    const Page* words = page(address);
    return words != nullptr ? (*words)[address % kPageSize / kWordBytes] : 0;
  }
  // Reads a smaller number, which must be aligned.
  template <class Number>
  Number number(uint64_t address) {
    return static_cast<Number>(word(address) >> address % kWordBytes * 8);
  }

  // Calls `visit(address, value)` for each word that is not 0. `visit` must not use this reader.
  template <class Visit>
  void for_each_word(uint64_t start, uint64_t end, const Visit& visit) {
    while (start < end) {
      const Page* words = page(start);
      const uint64_t stop = std::min(end, page_of(start) + kPageSize);
      if (words == nullptr) {
        start = pages_.next(stop);
        continue;
      }
      for (const uint64_t* value = words->data() + start % kPageSize / kWordBytes; start < stop;
           start += kWordBytes, value++) {
        if (*value != 0) visit(start, *value);
      }
    }
  }

 private:
  static constexpr uint64_t kNoPage = 1;
  struct Slot {
    uint64_t address = kNoPage;
    const Page* page = nullptr;
  };

  void select(uint64_t address);
  void fetch(uint64_t address, size_t slot);

  MemorySource& source_;
  const RangeSet& pages_;
  const Snapshot* snapshot_;
  OnFetch on_fetch_;
  std::vector<Slot> slots_;
  std::unique_ptr<Page[]> cache_;
  uint64_t last_address_ = kNoPage;
  const Page* last_page_ = nullptr;
};

}  // namespace allocprof::inspect
