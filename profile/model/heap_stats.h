// What the daemon and the file reader both need in order to fill in a wire::HeapStats.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>

#include "base/large_block.h"
#include "proto/heap_stats.pb.h"

namespace allocprof::profile {

// The message lives in an arena. Its millions of small parts would stay with malloc once they were freed,
// whereas an arena's large blocks go back to the kernel.
inline std::shared_ptr<wire::HeapStats> new_heap_stats() {
  google::protobuf::ArenaOptions blocks;
  blocks.max_block_size = kLargeBlockBytes;
  const auto arena = std::make_shared<google::protobuf::Arena>(blocks);
  return {arena, google::protobuf::Arena::CreateMessage<wire::HeapStats>(arena.get())};
}

// Files hold variances as floats. A program that samples itself can claim any weight, and readers take
// infinity for damage, so the value is clamped.
inline float narrow_variance(double variance) {
  return static_cast<float>(std::clamp<double>(variance, 0, std::numeric_limits<float>::max()));
}

}  // namespace allocprof::profile
