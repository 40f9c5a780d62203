// The records and map values that the kernel programs of garbage-collected runtimes share with the daemon.
// They extend those of bpf/core/events.h, and travel in the same ring.
#pragma once

#include "bpf/core/events.h"

enum ap_collector_event_kind {
  AP_DETAIL = 64,     // An ap_detail that describes a block, followed by the runtime's own bytes.
  AP_MESSAGE,         // An ap_detail that is about no block, followed by bytes for the runtime's decoder.
  AP_BLOCK_UPDATES,   // An ap_block_updates, which ends with its last used word.
  AP_PAUSE_TIME,      // An ap_pause_time.
  AP_SAMPLER_REPORT,  // An ap_header, followed by bytes for the runtime's sampler.
};

// Flags in the header of an AP_DETAIL, which may have AP_GUARDED too.
enum {
  // The detail belongs to the thread's next AP_ALLOCATION. Without this flag it is an allocation itself.
  AP_STACK_FOLLOWS = 1,
  // The runtime's sampler chose the block, and knows its chance. `interval` means what that sampler says.
  AP_BY_SAMPLER = 2,
};

struct ap_detail {
  struct ap_header header;
  struct ap_block block;
  __u64 type;        // A word for the runtime's decoder: the block's type, or the tag of a message.
  __u64 kept_bytes;  // Of a block that was resized in place: its size before.
};

// No user address has bits from here up. A runtime may put a tag in the next eight, to name a block that has
// no lasting address of its own by the address of its owner.
enum { AP_TAG_SHIFT = 48 };

// A batch of this many words spreads the cost of a record, and still fits in an ap_heap.
enum { AP_UPDATE_WORDS = 256, AP_MOVED = 1 };

// What a collection did to tracked blocks. A word is the address of a block that died or, with AP_MOVED, of
// one that moved to the address in the next word.
struct ap_block_updates {
  struct ap_header header;
  __u64 words[AP_UPDATE_WORDS];
};

struct ap_pause_time {
  struct ap_header header;
  __u64 nanos;
  __u64 collections;  // The number that finished during the pause.
};

enum { AP_PROBE_PARAMETERS = 4, AP_FILE_PARAMETERS = 32 };

// What one probe in a runtime means. The runtime defines its own roles and parameters.
struct ap_collector_probe {
  __u8 role;
  __u8 walker_slot;  // This and the layout are for an interpreter, as in ap_interpreter.
  __u16 layout;
  __u8 allocator;
  __u8 route;
  __u8 traps;  // What a hit costs: 2 if the kernel must step through the instruction.
  __u8 wants_return;
  __u64 address;                   // As linked.
  __u64 own[AP_PROBE_PARAMETERS];  // The parameters of this probe.
  __u64 file[AP_FILE_PARAMETERS];  // Those that all probes in the file share.
};

// Tracked blocks are kept as one bit for each 8 bytes, in regions that form a list for each image and space.
// A space is a generation, such as young or old. The regions of one runtime cover at most 8 GiB.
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

// The state of one runtime in one process image. Its key is the generation of the image.
struct ap_heap {
  __u32 pid;
  __u32 allocator;
  __u64 first_region[AP_SPACES];
  __u64 words[12];  // The runtime's own.
  __u64 update_words;
  struct ap_block_updates updates;
};
