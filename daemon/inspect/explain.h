// Divides a running process's resident memory into parts, from /proc and from what was recorded of it.
#pragma once

#include "base/result.h"
#include "daemon/heap/page_ledger.h"
#include "profile/model/profile.h"
#include "proto/explain.pb.h"

namespace allocprof::explain {

// Empty for a process that is no target.
struct Records {
  heap::ImageId image = 0;
  heap::Snapshot blocks;
  heap::RangeLedger mapped;
};

// `names` gives the images, the stacks and their names; its samples are not read.
Result<wire::Explanation> explain(uint32_t pid, const profile::Profile& names, const Records& records);

// Adds a note to each running process whose heap accounts for little of what it has grown by.
void note_other_growth(profile::Profile& profile);

}  // namespace allocprof::explain
