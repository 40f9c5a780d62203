// The small bodies of Ruby's arrays, hashes, structs and objects. They start in a scratch heap, and the
// survivors of a collection move to malloc, long after their lines have run. So a body is counted where it is
// made, and is known by its owner and its size, which that move leaves alone.
#pragma once

#include "bpf/collector/script_probes.h"
#include "bpf/runtimes/ruby/ruby_frames.bpf.h"

enum { LARGEST_BODY_WORDS = 254 };

static __always_inline __u64 name_of_body(__u64 owner, __u64 words) { return words << AP_TAG_SHIFT | owner; }

static __always_inline __u64 without_tag(__u64 name) { return name & ((1ULL << AP_TAG_SHIFT) - 1); }

// The size of what the object has to itself now, or 0.
__noinline __u64 words_of_body(__u64 owner) {
  enum { T_OBJECT = 1, T_HASH = 8, T_STRUCT = 9, SMALL_TABLE_WORDS = 16 };
  enum { IS_SHARED = 0x4000, IS_LARGE_TABLE = 0x8000, IS_SHARED_ROOT = 0x20000, EMBEDDED_MEMBERS = 0x6000 };
  __u64 slot[4];
  if (!read_user(slot, sizeof slot, owner)) return 0;
  const __u64 flags = slot[0], type = flags & AP_RUBY_TYPE_MASK;
  __u64 words = 0;
  if (type == RUBY_T_ARRAY && !(flags & (RUBY_EMBED_FLAG | IS_SHARED | IS_SHARED_ROOT))) words = slot[3];
  if (type == T_OBJECT && !(flags & RUBY_EMBED_FLAG)) words = (__u32)slot[2];
  if (type == T_HASH && !(flags & IS_LARGE_TABLE) && slot[2]) words = SMALL_TABLE_WORDS;
  if (type == T_STRUCT && !(flags & EMBEDDED_MEMBERS)) words = slot[2];
  return words <= LARGEST_BODY_WORDS ? words : 0;
}

// What the scratch heap is about to decide. If it refuses, the body comes from malloc and is seen there.
__noinline int scratch_heap_accepts(__u64 heap, __u64 owner, __u64 bytes) {
  enum { IS_AGED = 0x60, BLOCK_BYTES = 0x7ff0, IN_USE = 0, FREE = 2 };
  __u64 blocks[3];
  if (read_user_word(owner) & IS_AGED || !read_user(blocks, sizeof blocks, heap) || !blocks[IN_USE]) return 0;
  return blocks[FREE] || BLOCK_BYTES - (__u16)read_user_word(blocks[IN_USE]) >= bytes;
}
