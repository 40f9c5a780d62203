#include "daemon/ingest/late_types.h"

namespace allocprof::ingest {

void LateTypes::expect(ByThread& waiting, uint32_t thread, uint8_t runtime,
                       heap::Allocation& allocation) const {
  // The runtime's own block has not been sent, so it is yet to be filled, and keeps its turn.
  if (const auto earlier = waiting.find(thread); earlier != waiting.end() && earlier->second.block().is_own &&
                                                 !earlier->second.was_read &&
                                                 allocation.site.allocator != runtime)
    return;
  // A thread that ends leaves its block behind, so those that have been read are dropped now and then.
  constexpr size_t kManyThreads = 4096;
  if (waiting.size() % kManyThreads == 0 && !waiting.contains(thread))
    absl::erase_if(waiting, [](const auto& entry) { return entry.second.was_read; });
  if (const auto last = last_types_.find(allocation.site.stack); last != last_types_.end())
    allocation.site.type = last->second;
  waiting[thread] = {allocation, runtime};
}

void LateTypes::settle(heap::ImageId image, Waiting& waiting, uint32_t type) {
  heap::Site& site = waiting.allocation.site;
  if (type == site.type) return;
  last_types_[site.stack] = type;
  ledger_.retype(image, waiting.allocation, type);
  site.type = type;
}

}  // namespace allocprof::ingest
