// What the daemon has recorded of one process. `explain` and `inspect` work without it, and with it name
// sites.
#pragma once

#include <span>

#include "daemon/heap/page_ledger.h"
#include "profile/model/profile.h"
#include "proto/requests.pb.h"

namespace allocprof::inspect {

// It is empty if the process is not being profiled.
struct Records {
  heap::ImageId image = 0;
  heap::Snapshot blocks;
  heap::RangeLedger mapped;
  profile::Profile names;  // The images, the stacks and their names, but no samples.
};

struct LiveBlock {
  uint64_t start = 0;
  uint64_t size = 0;
  uint64_t real_size = 0;
  double weight = 1;  // How many blocks this sample stands for.
  uint64_t born = 0;
  uint32_t stack = 0;
  uint8_t allocator = 0;  // Into the profile's labels.
  bool is_collected = false;
};

// Sorted by address.
std::vector<LiveBlock> live_blocks(const Records& records);
// `blocks` must be sorted by address.
std::span<const LiveBlock> blocks_between(std::span<const LiveBlock> blocks, uint64_t start, uint64_t end);

// For a client that scans the process itself. `now` is on the monotonic clock.
wire::LiveBlocks describe_live_blocks(const Records& records, const wire::Query& query, uint64_t now);

}  // namespace allocprof::inspect
