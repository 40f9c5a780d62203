// What the programs for D and the daemon agree on, and the layout of the collector that they were written
// for: that of druntime 2.100.
#pragma once

#include <linux/types.h>

enum d_role {
  D_SMALL_ALLOCATION = 1,
  D_REFILLED,  // On the way back from refilling an empty free list.
  D_LARGE_ALLOCATION,
  D_ALLOCATED,  // At a `ret`.
  D_FREE,
  D_RESIZE,
  D_RESIZED,
  D_COLLECTION,
  D_SWEEP,
};

enum d_file_parameter { D_COLLECTION_COUNTER };

enum d_message { D_WRONG_LAYOUT = 1 };

// The type word is the address of a TypeInfo, or 0, with this added for an array of that type.
enum { D_ARRAY = 1 };

// Offsets and constants of core/internal/gc/impl/conservative/gc.d.
enum d_layout {
  D_GC_STATE = 24,  // ConservativeGC.gcx

  D_STATE_POOLS = 176,       // Gcx.pooltable.pools
  D_STATE_POOL_COUNT = 184,  // Gcx.pooltable.npools
  D_STATE_FREE_LISTS = 208,  // Gcx.bucket
  D_STATE_BYTES = 1152,      // Gcx.sizeof

  D_POOL_BASE = 0,          // Pool.baseAddr
  D_POOL_TOP = 8,           // Pool.topAddr
  D_POOL_MARKS = 24,        // Pool.mark.data
  D_POOL_FREE_BITS = 40,    // Pool.freebits.data
  D_POOL_PAGE_COUNT = 152,  // Pool.npages
  D_POOL_PAGE_KINDS = 168,  // Pool.pagetable
  D_POOL_SHIFT = 180,       // Pool.shiftBy
  D_POOL_PAGE_RUNS = 184,   // Pool.bPageOffsets
  D_POOL_BYTES = 272,       // Pool.sizeof

  D_SMALL_SHIFT = 4,   // Pool.ShiftBy.Small
  D_LARGE_SHIFT = 12,  // Pool.ShiftBy.Large
  D_BINS = 14,         // B_NUMSMALL, which equals B_PAGE, the kind of a large block's first page.
  D_APPENDABLE = 8,    // BlkAttr.APPENDABLE
};

static const __u16 d_bin_sizes[D_BINS] = {16, 32, 48, 64, 96, 128, 176, 256, 368, 512, 816, 1024, 1360, 2048};
