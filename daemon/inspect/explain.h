// Answers `allocprof explain`: why a process's RSS differs from its live heap. It divides the resident pages
// into parts, such as live blocks, fragmentation, stacks and files, by comparing /proc with the blocks and
// mappings that were recorded.
#pragma once

#include "base/result.h"
#include "daemon/heap/page_ledger.h"
#include "profile/model/profile.h"
#include "proto/explain.pb.h"

namespace allocprof::inspect {

// What the daemon has recorded of the process. It is empty if the process is not being profiled.
struct Records {
  heap::ImageId image = 0;
  heap::Snapshot blocks;
  heap::RangeLedger mapped;
};

// `names` gives the images, the stacks and their names; its samples are not read.
Result<wire::Explanation> explain(uint32_t pid, const profile::Profile& names, const Records& records);

// Adds a note to each running process whose heap accounts for little of its growth, to point the user at
// `explain`.
void note_other_growth(profile::Profile& profile);

}  // namespace allocprof::inspect
