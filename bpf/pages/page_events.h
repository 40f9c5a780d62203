// The records that the programs below the allocator send (see pages.bpf.c). A new mapping or page is an
// ap_allocation with a source in place of its allocator; the end of a range has a record of its own.
#pragma once

#include "bpf/core/events.h"

// Every huge page is taken.
enum {
  AP_RELEASE = 48,       // The kind of an ap_release.
  AP_PAGE_SAMPLING = 32  // One small page in this many is taken, since a stack costs more than a fault.
};

// A range has lost its contents. Its first `moved_length` bytes now lie at `moved_to`.
struct ap_release {
  struct ap_header header;
  __u64 address;
  __u64 length;
  __u64 moved_to;
  __u64 moved_length;
  __u64 stays_mapped;
};
