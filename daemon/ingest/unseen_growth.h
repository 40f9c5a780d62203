// Finds memory that a process has gained and that no covered allocator accounts for. A profile is not exact
// while there is any, whether or not its allocator could be recognised.
//
// Setting the growth of RSS against the live heap would not do: fragmentation and kept memory would be blamed
// on an unseen allocator, and a large heap would hide a real one. So the evidence is, in order:
//
// - By page. A sampled page fault outside every claim (see claims.h) is unseen growth. This needs nothing
//   from /proc, so it also serves a process that has already ended.
// - By weight. Under the gate, calls that go around it can fill the very ranges that recorded blocks have
//   claimed. That shows as far more pages there than the heap's peak could need.
// - By total. Faults may not be recorded, and MAP_POPULATE has none. So growth in /proc beyond the size of
//   all claims together counts as well. /proc is ahead of the ring, so a reading is judged at the next look,
//   less all that has been claimed in between.
#pragma once

#include "daemon/heap/ledger.h"
#include "daemon/heap/page_ledger.h"
#include "daemon/process/image.h"
#include "daemon/process/procfs.h"

namespace allocprof::ingest {

// Keeps what /proc says of the process now. False if its memory has hardly changed, so that judging it again
// would find nothing new.
bool note_memory(process::Image& image, const process::ProcessStatus& status, uint64_t now);

// Brings the image's unseen growth, and its remark about it, up to date. It does no I/O.
void judge_growth(process::Image& image, const heap::PageLedger& pages, const heap::Ledger& ledger,
                  uint64_t now);

}  // namespace allocprof::ingest
