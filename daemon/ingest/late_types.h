// Gives blocks the types that their runtime can read only after the allocation, as Python's are. Such a block
// is counted at once, under the type that its stack made last time, and is moved in the ledger if its own
// turns out to differ. A thread has at most one block that waits.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "daemon/heap/ledger.h"
#include "daemon/runtimes/collector.h"

namespace allocprof::ingest {

class LateTypes {
 public:
  struct Waiting {
    runtimes::LateBlock block() const {
      return {allocation.address, allocation.size, allocation.site.allocator == runtime};
    }

    heap::Allocation allocation;
    uint8_t runtime = 0;    // The allocator number of the one whose decoder will tell.
    bool was_read = false;  // From the process's memory.
  };
  using ByThread = absl::flat_hash_map<uint32_t, Waiting>;

  explicit LateTypes(heap::Ledger& ledger) : ledger_(ledger) {}

  // Call this before the allocation is counted. It may change the allocation's type.
  void expect(ByThread& waiting, uint32_t thread, uint8_t runtime, heap::Allocation& allocation) const;
  void settle(heap::ImageId image, Waiting& waiting, uint32_t type);

 private:
  heap::Ledger& ledger_;
  absl::flat_hash_map<uint32_t, uint32_t> last_types_;  // By stack.
};

}  // namespace allocprof::ingest
