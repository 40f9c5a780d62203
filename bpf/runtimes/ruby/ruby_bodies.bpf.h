// The small bodies of Ruby's arrays, hashes, structs and objects. They start in the transient heap, and the
// survivors of a collection move to malloc, long after their lines have run. So a body is counted where it is
// made, and is known by its owner and its size, which that move leaves alone.
#pragma once

#include "bpf/runtimes/ruby/ruby_values.bpf.h"

// The transient heap takes up to 2 KiB with its header, so the count of words fits in the eight bits of a
// tag.
enum { LARGEST_BODY_WORDS = 254 };

static __always_inline __u64 name_of_body(__u64 owner, __u64 words) { return words << AP_TAG_SHIFT | owner; }

static __always_inline __u64 without_tag(__u64 name) { return name & ((1ULL << AP_TAG_SHIFT) - 1); }

// Returns the size of the body that the object has to itself now, or 0.
__noinline __u64 words_of_body(__u64 owner) {
  enum { AR_TABLE_WORDS = 16, ROBJECT_EMBED = 0x2000 };
  enum {
    ELTS_SHARED = 0x4000,
    RHASH_ST_TABLE_FLAG = 0x8000,
    RARRAY_SHARED_ROOT_FLAG = 0x20000,
    RSTRUCT_EMBED_LEN_MASK = 0x6000
  };
  __u64 slot[4];
  if (!read_user(slot, sizeof slot, owner)) return 0;
  const __u64 flags = slot[0], type = flags & AP_RUBY_TYPE_MASK;
  __u64 words = 0;
  if (type == T_ARRAY && !(flags & (RARRAY_EMBED_FLAG | ELTS_SHARED | RARRAY_SHARED_ROOT_FLAG)))
    words = slot[3];
  if (type == T_OBJECT && !(flags & ROBJECT_EMBED)) words = (__u32)slot[2];
  if (type == T_HASH && !(flags & RHASH_ST_TABLE_FLAG) && slot[2]) words = AR_TABLE_WORDS;
  if (type == T_STRUCT && !(flags & RSTRUCT_EMBED_LEN_MASK)) words = slot[2];
  return words <= LARGEST_BODY_WORDS ? words : 0;
}

// Foresees what rb_transient_heap_alloc() is about to decide. If it refuses, the body comes from malloc and
// is seen there.
__noinline int transient_heap_accepts(__u64 heap, __u64 owner, __u64 bytes) {
  enum { FL_PROMOTED = 0x60, USABLE_BLOCK_BYTES = 0x7ff0, USING_BLOCKS = 0, FREE_BLOCKS = 2 };
  __u64 blocks[3];
  if (read_user_word(owner) & FL_PROMOTED || !read_user(blocks, sizeof blocks, heap) || !blocks[USING_BLOCKS])
    return 0;
  return blocks[FREE_BLOCKS] || USABLE_BLOCK_BYTES - (__u16)read_user_word(blocks[USING_BLOCKS]) >= bytes;
}
