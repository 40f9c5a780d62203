// Reads Ruby's strings and arrays, for the frame walker and the probes alike. The constants have Ruby's
// names, and are those of its public headers; offsets that differ between versions are in ap_ruby_layout.
#pragma once

#include "bpf/runtimes/ruby/ruby_events.h"

typedef struct ap_ruby_layout interpreter_layout;
typedef struct {
  __u64 cfp, end_cfp;       // The control frame to read next, and where frames end.
  __u64 pc, iseq;           // The fields of the frame that was read last.
  __u64 making, loop_call;  // As in ap_ruby_position, while the innermost frame is read.
} walker_state;

#include "bpf/collector/frame_walk.bpf.h"

enum { T_OBJECT = 1, T_CLASS = 2, T_STRING = 5, T_ARRAY = 7, T_HASH = 8, T_STRUCT = 9, T_IMEMO = 0x1a };
enum { RSTRING_NOEMBED = 0x2000, RSTRING_EMBED_LEN_SHIFT = 14, RSTRING_EMBED_LEN_MAX = 31 };
enum { RARRAY_EMBED_FLAG = 0x2000, RARRAY_AS_ARY = 16, RARRAY_AS_HEAP_PTR = 32 };

_Static_assert(sizeof(struct ap_ruby_text) <= sizeof((struct ap_key_text*)0)->own, "");

static __always_inline struct ap_ruby_text* ruby_text_of(struct frame_walk* walk) {
  return (struct ap_ruby_text*)walk->message.text.own;
}

struct ruby_text {
  __u64 address, length;
};

// Gives an empty text for anything but a string.
static __always_inline struct ruby_text ruby_string(const struct frame_walk* walk, __u64 string) {
  struct {
    __u64 flags, klass, len, ptr;
  } head;
  if (!read_user(&head, sizeof head, string) || (head.flags & AP_RUBY_TYPE_MASK) != T_STRING)
    return (struct ruby_text){};
  if (head.flags & RSTRING_NOEMBED) return (struct ruby_text){head.ptr, head.len};
  return (struct ruby_text){string + walk->layout.at.RString.as_ary,
                            head.flags >> RSTRING_EMBED_LEN_SHIFT & RSTRING_EMBED_LEN_MAX};
}

// Anything but an array is its own element, as a pathobj is when the path and the real path are equal.
__noinline __u64 ruby_element(__u64 array, __u64 index) {
  const __u64 flags = read_user_word(array);
  if ((flags & AP_RUBY_TYPE_MASK) != T_ARRAY) return array;
  const __u64 elements =
      flags & RARRAY_EMBED_FLAG ? array + RARRAY_AS_ARY : read_user_word(array + RARRAY_AS_HEAP_PTR);
  return read_user_word(elements + index * 8);
}

// Copies a string into the message's name or file.
__noinline int copy_ruby_string(__u64 string, __u32 is_file) {
  struct frame_walk* walk = current_walk();
  if (!walk) return 0;
  struct ap_key_text* text = &walk->message.text;
  const struct ruby_text from = ruby_string(walk, string);
  if (is_file) return text->file_length = copy_text(text->file, sizeof text->file, from.address, from.length);
  return text->name_length = copy_text(text->name, sizeof text->name, from.address, from.length);
}

// Gives the thread's own rb_execution_context_t, since the thread that holds the GVL may be another. It is
// found as __tls_get_addr would find it, in glibc's table of thread-local blocks (the DTV).
static __always_inline __u64 ruby_context(const struct frame_walk* walk) {
  enum { TCB_DTV = 8, DTV_ENTRY_BYTES = 16 };
  struct {
    __u64 module, offset;
  } index;
  const __u64 dtv = read_user_word(bpf_get_current_task_btf()->thread.fsbase + TCB_DTV);
  if (!read_user(&index, sizeof index, relocated(walk, walk->layout.ruby_current_ec))) return 0;
  // The entry before the first holds the table's length, and an entry of -1 has no block yet.
  if (index.module - 1 >= read_user_word(dtv - DTV_ENTRY_BYTES)) return 0;
  const __u64 block = read_user_word(dtv + index.module * DTV_ENTRY_BYTES);
  return block & 1 ? 0 : read_user_word(block + index.offset);
}

// The three words that end at a frame's `ep`.
struct ruby_env_data {
  __u64 me_cref, specval, flags;
};

static __always_inline __u64 env_data_at(__u64 ep) { return ep + 8 - sizeof(struct ruby_env_data); }
