// Finds out what a reported block holds. It has no type yet when it is allocated, so each thread remembers
// its latest block, and reads that at its next allocation or just before the block is released. The daemon
// decides what the bytes mean: see daemon/runtimes/python/objects.h.
#pragma once

#include "bpf/runtimes/python/python_frames.bpf.h"

_Static_assert(sizeof(struct ap_python_block) <= AP_TEXT_FILE_BYTES, "it travels in place of a file's name");

static __always_inline struct ap_python_block* block_in_message(struct frame_walk* walk) {
  return (struct ap_python_block*)walk->message.text.file;
}

// Returns whether an object at this place in the block would have a type.
__noinline int read_python_type(__u64 place) {
  struct frame_walk* walk = current_walk();
  if (!walk || place >= AP_PYTHON_OBJECT_PLACES) return 0;
  const struct ap_python_offsets* at = &walk->layout.at;
  struct ap_python_block* block = block_in_message(walk);
  struct ap_python_type* type = &block->types[place];
  type->flags = 0;
  const __u64 address = FIELD(block->words, place * AP_PYTHON_PLACE_BYTES + at->PyVarObject.ob_type);
  if (!ap_python_may_be_pointer(address)) return 0;
  const __u64 metatype = read_user_word(address + at->PyVarObject.ob_type);
  if (!ap_python_may_be_pointer(metatype) ||
      !ap_python_is_metatype(read_user_word(metatype + at->PyTypeObject.tp_flags)))
    return 0;
  if (!READ_STRUCT(walk->code, at->PyTypeObject.tp_flags + 8, address)) return 0;
  type->flags = CODE_FIELD(walk, PyTypeObject.tp_flags);
  type->basic_size = CODE_FIELD(walk, PyTypeObject.tp_basicsize);
  type->item_size = CODE_FIELD(walk, PyTypeObject.tp_itemsize);
  bpf_probe_read_user_str(type->name, sizeof type->name, (const void*)CODE_FIELD(walk, PyTypeObject.tp_name));
  return 1;
}

// The gate clears an object's block. tracemalloc then calls malloc before the interpreter has filled it.
static __always_inline bool is_latest_block_blank(const struct frame_walk* walk) {
  const __u64 address = walk->own.latest_block;
  return address && walk->own.is_latest_from_table &&
         !(read_user_word(address) | read_user_word(address + 8) | read_user_word(address + 16));
}

// Sends the thread's latest block, if that has not been done.
__noinline int send_latest_block(void) {
  struct frame_walk* walk = current_walk();
  if (!walk || !walk->own.latest_block) return 0;
  const __u64 address = walk->own.latest_block;
  walk->own.latest_block = 0;
  struct ap_python_block* block = block_in_message(walk);
  // A small block may end where its mapping does. A failed read leaves zeros.
  if (!read_user(block->words, sizeof block->words, address))
    READ_STRUCT(block->words, PAGE_BYTES - address % PAGE_BYTES, address);
  const int types = read_python_type(0) + read_python_type(1) + read_python_type(2);
  walk->message.text.file_length = types ? sizeof *block : sizeof block->words;
  return send_text(AP_PYTHON_BLOCK, address);
}
