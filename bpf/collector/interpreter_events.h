// The records in which an interpreter's frames reach the daemon.
//
// Interpreted code may have been freed by the time that the daemon reads a stack, so its names must be copied
// in the probe. That is too slow to do for each frame of each sample. So a stack holds only a key for each
// frame, and a text record announces what a key stands for when it is first used.
#pragma once

#include "bpf/collector/collector_events.h"

enum {
  // These three fill most of the 8000 bytes that a thread can keep; see struct frame_walk.
  AP_MAX_INTERPRETED_FRAMES = 350,
  AP_TEXT_NAME_BYTES = 256,
  AP_TEXT_FILE_BYTES = 1024,
  // Keys are announced anew in each epoch, so that the daemon can forget old ones. An epoch lasts 2 to this
  // power in nanoseconds, or about 4 s: long enough for announcements to be rare beside samples.
  AP_EPOCH_SHIFT = 32,
  // Each distinct build of an interpreter takes one layout for as long as the daemon runs.
  AP_MAX_LAYOUTS = 1024,
};

// Why a walk ended. After any but the first two, the outer frames are missing.
enum ap_walk_result {
  AP_WALK_COMPLETE,
  AP_WALK_NO_THREAD,  // The thread does not belong to the interpreter, and so has no frames.
  AP_WALK_TOO_DEEP,
  AP_WALK_RING_FULL,
  AP_WALK_NO_STORAGE,
  AP_WALK_FRAME_UNREADABLE,
  AP_WALK_FRAME_INVALID,
  AP_WALK_CODE_UNREADABLE,
  AP_WALK_CODE_INVALID,
  AP_WALK_POSITION_INVALID,
};

struct ap_interpreted_frame {
  __u64 key;
  __u32 position;  // Within the code, for a runtime whose keys do not include it.
  // Not 0 for the outermost frame that one native call of the interpreter's loop runs. The runtime may use
  // the value to tell which call that is.
  __u32 loop;
};

// Follows an ap_detail, and is followed by its frames, innermost first.
struct ap_interpreted_stack {
  __u32 epoch;
  __u8 interpreter;  // The allocator number of the runtime whose frames these are.
  __u8 result;       // An ap_walk_result.
  __u16 mark;        // Tells this record from the details that another runtime in the process sends.
};
enum { AP_INTERPRETED_STACK_MARK = 0x5c21 };

// Announces a key. It follows an ap_detail whose type is a tag of the runtime's, and ends with the last used
// byte of `file`.
struct ap_key_text {
  __u64 key;
  __u32 epoch;
  __u32 line;
  __u16 name_length;
  __u16 file_length;
  __u16 name_width;  // The bytes in a character, for a runtime whose strings are not UTF-8.
  __u16 file_width;
  __u64 own[9];  // Whatever else the runtime has to say.
  char name[AP_TEXT_NAME_BYTES];
  char file[AP_TEXT_FILE_BYTES];
};
