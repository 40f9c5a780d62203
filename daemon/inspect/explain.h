// Answers `allocprof explain`: why a process's RSS differs from its live heap. It divides the resident pages
// into parts, such as live blocks, fragmentation, stacks and files, by comparing /proc with the blocks that
// the allocators' own structures list. The process is not stopped.
#pragma once

#include "base/result.h"
#include "daemon/inspect/records.h"
#include "proto/explain.pb.h"

namespace allocprof::inspect {

Result<wire::Explanation> explain(uint32_t pid, const Records& records = {});

// Adds a note to each running process whose heap accounts for little of its growth, to point the user at
// `explain`.
void note_other_growth(profile::Profile& profile);

}  // namespace allocprof::inspect
