// Has the daemon's malloc give back the memory that queries and ended processes leave free. Otherwise one
// large export would set the daemon's size for good.
#pragma once

#include <malloc.h>

#include "base/large_block.h"

namespace allocprof {

// Left to itself, glibc learns to keep freed blocks of up to 32 MiB, in each thread's arena.
inline void unmap_large_blocks_when_freed() {
  mallopt(M_MMAP_THRESHOLD, kLargeBlockBytes);
  mallopt(M_TRIM_THRESHOLD, kLargeBlockBytes);
}

// Those in the middle of an arena, which free() never returns.
inline void return_free_pages() { malloc_trim(0); }

}  // namespace allocprof
