// What the programs for garbage collectors and the daemon both read.
#pragma once

#include "bpf/core/events.h"

enum ap_collector_event_kind {
  AP_DETAIL = 64,   // ap_detail, then the runtime's own bytes
  AP_MESSAGE,       // The same, about no block.
  AP_FATES,         // ap_fates, cut short after its last word
  AP_PAUSE_TIME,    // ap_pause_time
  AP_WATCH_REPORT,  // ap_watch_report
};

// In the header of an AP_DETAIL, beside AP_GUARDED.
enum {
  AP_STACK_FOLLOWS = 1,  // It belongs to the thread's next AP_ALLOCATION. Otherwise it stands for one.
  AP_WATCHED =
      2,  // The hit just reported found it. Its `interval` is how many of its bytes could have been hit.
};

struct ap_detail {
  struct ap_header header;
  struct ap_block block;
  __u64 type;
  __u64 kept_bytes;  // Of a block that was resized in place: its size before.
};

// No address has bits from here up. A runtime may use eight of them to name a block that has no lasting
// address.
enum { AP_TAG_SHIFT = 48 };

enum { AP_FATE_WORDS = 256, AP_MOVED = 1 };

// A word is the address of a block that died or, with AP_MOVED, of one that moved to the next word's.
struct ap_fates {
  struct ap_header header;
  __u64 words[AP_FATE_WORDS];
};

struct ap_pause_time {
  struct ap_header header;
  __u64 nanos;
  __u64 collections;  // That were finished in it.
};

// How far a program has got in a minor heap that is sampled with watchpoints, and that fills from its end.
struct ap_watch_report {
  struct ap_header header;
  __u64 heap_start, heap_end;
  __u64 cycle;        // How often it has been emptied.
  __u64 cycle_nanos;  // How long the one before took; 0 if that is not known.
  __u64 cycle_bytes;  // In the first report of a cycle: what the one before allocated. Otherwise 0.
  __u64 position;
  __u64 is_hit;  // `position` is a watched word that has just been written.
};

enum { AP_WATCHPOINTS = 4, AP_SHORTEST_WATCH_NANOS = 1000000 };

// The heap fills too fast for each hit to be followed.
static inline int ap_is_hurried(__u64 cycle_nanos) {
  return cycle_nanos && cycle_nanos < AP_SHORTEST_WATCH_NANOS;
}

enum { AP_PROBE_PARAMETERS = 4, AP_FILE_PARAMETERS = 32 };

// Roles and parameters mean what the runtime says.
struct ap_collector_probe {
  __u32 role;
  __u8 allocator;
  __u8 route;
  __u8 traps;
  __u8 wants_return;
  __u64 address;  // As linked.
  __u64 own[AP_PROBE_PARAMETERS];
  __u64 file[AP_FILE_PARAMETERS];
};

// Tracked blocks are kept as one bit for each 8 bytes, in regions that form a list for each image and space.
enum { AP_SPACES = 2, AP_REGION_SHIFT = 14, AP_REGION_WORDS = 32, AP_MAX_REGIONS = 1 << 19 };

struct ap_region_key {
  __u32 generation;
  __u32 space;
  __u64 number;  // Address >> AP_REGION_SHIFT; never 0.
};

struct ap_region {
  __u64 next;
  __u64 bits[AP_REGION_WORDS];
};

// By generation.
struct ap_heap {
  __u32 pid;
  __u32 allocator;
  __u64 first_region[AP_SPACES];
  __u64 words[12];  // The runtime's own.
  __u64 fate_count;
  struct ap_fates fates;
};
