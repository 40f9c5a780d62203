// Walks Ruby's control frames, by the offsets in the build's ap_ruby_layout. A frame's key stands for its
// program counter or, for a method written in C, for its method entry.
#pragma once

#include "bpf/runtimes/ruby/ruby_loads.bpf.h"

enum {
  VM_FRAME_MAGIC_MASK = 0x7fff0001,
  VM_FRAME_MAGIC_CFUNC = 0x55550001,
  VM_FRAME_MAGIC_DUMMY = 0x79990001,
  VM_FRAME_FLAG_FINISH = 0x20,  // The interpreter's loop returns when this frame does.
};

static __always_inline __u64 count_bits(__u64 bits) {
  bits -= (bits >> 1) & 0x5555555555555555;
  bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333);
  return ((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

// Counts the line entries that start at or before `index`, as succ_index_lookup() in iseq.c does. The table
// has six words of nine ready counts each. Then it has a bit for each index, in blocks of 512, with a count
// before the block and before each of its words.
static __always_inline __u64 ruby_rank(__u64 table, __u64 index) {
  enum { READY = 54, READY_BYTES = 48, BLOCK_BYTES = 80 };
  if (index < READY) return read_user_word(table + index / 9 * 8) >> (index % 9 * 7) & 0x7f;
  index -= READY;
  const __u64 block = table + READY_BYTES + index / 512 * BLOCK_BYTES, word = index % 512 / 64;
  const __u64 before_word = word ? read_user_word(block + 8) >> ((word - 1) * 9) & 0x1ff : 0;
  return (__u32)read_user_word(block) + before_word +
         count_bits(read_user_word(block + 16 + word * 8) << (63 - index % 64));
}

// A field of the rb_iseq_constant_body that the walk has just read.
#define BODY_FIELD(walk, field) FIELD((walk)->code, (walk)->layout.at.rb_iseq_constant_body.field)

// The line of the instruction at `index` in that body.
__noinline int ruby_line(__u64 index) {
  const struct frame_walk* walk = current_walk();
  if (!walk) return 0;
  const __u32 count = BODY_FIELD(walk, insns_info_size);
  const __u64 rank = count > 1 ? ruby_rank(BODY_FIELD(walk, insns_info_succ_index_table), index) : count;
  if (!rank || rank > count) return 0;
  return (int)read_user_word(BODY_FIELD(walk, insns_info_body) +
                             (rank - 1) * walk->layout.at.iseq_insn_info_entry.size);
}

// Announces the frame that the walk has just read. This and the next return as a step of a walk does.
__noinline int announce_ruby_line(__u64 key) {
  struct frame_walk* walk = current_walk();
  if (!walk) return AP_WALK_NO_STORAGE;
  const struct ap_ruby_offsets* at = &walk->layout.at;
  const __u64 pc = walk->own.pc, body = read_user_word(walk->own.iseq + at->rb_iseq_t.body);
  if (!READ_STRUCT(walk->code, at->rb_iseq_constant_body.insns_info_succ_index_table + 8, body))
    return AP_WALK_CODE_UNREADABLE;
  const __u64 index = (pc - BODY_FIELD(walk, iseq_encoded)) / 8, size = (__u32)BODY_FIELD(walk, iseq_size);
  if (index > size) return AP_WALK_POSITION_INVALID;

  struct ap_ruby_position* position = &ruby_text_of(walk)->position;
  position->index = index;
  position->making = index < size ? walk->own.making : AP_RUBY_CALLER;
  position->line_before = (__u32)ruby_line(index ? index - 1 : 0);
  if (position->making != AP_RUBY_CALLER) {
    walk->message.text.line = ruby_line(index);
    position->loop_call = walk->own.loop_call;
    read_user(position->code, sizeof position->code, pc + 8 - sizeof position->code);
  }
  copy_ruby_string(BODY_FIELD(walk, location_label), false);
  copy_ruby_string(ruby_element(BODY_FIELD(walk, location_pathobj), 0), true);
  return announce(AP_RUBY_LINE, key);
}

// Finds the name of the method's ID as rb_id2str() does.
__noinline int announce_ruby_method(__u64 key, __u64 method) {
  enum { ID_SCOPE_SHIFT = 4, ID_ENTRY_UNIT = 512, ID_ENTRY_SIZE = 2 };
  const struct frame_walk* walk = current_walk();
  if (!walk) return AP_WALK_NO_STORAGE;
  const struct ap_ruby_offsets* at = &walk->layout.at;
  const __u64 id = read_user_word(read_user_word(method + at->rb_method_entry_t.def) +
                                  at->rb_method_definition_t.original_id);
  const __u64 serial = id > at->tLAST_OP_ID ? id >> ID_SCOPE_SHIFT : id;
  const __u64 ids = read_user_word(relocated(walk, walk->layout.ruby_global_symbols) + at->rb_symbols_t.ids);
  copy_ruby_string(
      ruby_element(ruby_element(ids, serial / ID_ENTRY_UNIT), serial % ID_ENTRY_UNIT * ID_ENTRY_SIZE), false);
  return announce(AP_RUBY_C_METHOD, key);
}

static __always_inline int take_ruby_frame(struct frame_walk* walk, __u64 cfp) {
  const struct ap_ruby_offsets* at = &walk->layout.at;
  if (!READ_STRUCT(walk->scratch, at->rb_control_frame_t.size, cfp)) return AP_WALK_FRAME_UNREADABLE;
  const __u64 pc = walk->own.pc = FIELD(walk->scratch, at->rb_control_frame_t.pc);
  walk->own.iseq = FIELD(walk->scratch, at->rb_control_frame_t.iseq);
  struct ruby_env_data* env = (struct ruby_env_data*)walk->scratch;
  if (!read_user(env, sizeof *env, env_data_at(FIELD(walk->scratch, at->rb_control_frame_t.ep))))
    return AP_WALK_FRAME_UNREADABLE;
  const __u64 method = env->me_cref, flags = env->flags, magic = flags & VM_FRAME_MAGIC_MASK;
  if (!(magic & 1) || magic == 1) return AP_WALK_FRAME_INVALID;
  if (magic == VM_FRAME_MAGIC_DUMMY) return WALK_ON;
  if (pc) {
    const __u64 key = mix(walk->salt + walk->own.loop_call, pc << 8 | walk->own.making);
    const int result = was_announced(key) ? WALK_ON : announce_ruby_line(key);
    return result == WALK_ON ? push_frame(walk, key, 0, flags & VM_FRAME_FLAG_FINISH) : result;
  }
  const int load = find_ruby_load(cfp, method);
  if (load >= 0) {
    const __u64 key = announce_ruby_load(load);
    if (!key) return AP_WALK_RING_FULL;
    if (push_frame(walk, key, 0, 0) != WALK_ON) return AP_WALK_TOO_DEEP;
  }
  if (magic != VM_FRAME_MAGIC_CFUNC) return WALK_ON;
  const __u64 key = mix(walk->salt, method << 8 | 0xff);
  const int result = was_announced(key) ? WALK_ON : announce_ruby_method(key, method);
  return result == WALK_ON ? push_frame(walk, key, 0, 0) : result;
}

static __always_inline int take_frame(struct frame_walk* walk) {
  if (walk->own.cfp >= walk->own.end_cfp) return AP_WALK_COMPLETE;
  const int result = take_ruby_frame(walk, walk->own.cfp);
  walk->own.cfp += walk->layout.at.rb_control_frame_t.size;
  walk->own.making = AP_RUBY_CALLER;
  walk->own.loop_call = 0;
  return result;
}

// Code, methods and classes are freed and moved only while the collector sweeps, and not if they were seen in
// use during that sweep. So an address stands for one thing until marking next begins or ends.
static __always_inline void salt_with_collection(struct frame_walk* walk) {
  enum { GC_MODE_MARKING = 1 };
  const struct ap_ruby_offsets* at = &walk->layout.at;
  const __u64 vm = read_user_word(relocated(walk, walk->layout.ruby_current_vm_ptr));
  const __u64 objspace = read_user_word(vm + at->rb_vm_t.objspace);
  const __u64 is_marking = read_user_word(objspace + at->rb_objspace_t.flags) & GC_MODE_MARKING;
  walk->salt = mix(walk->salt, read_user_word(objspace + at->rb_objspace_t.profile_count) << 1 | is_marking);
}

// Finds where the call that vm_exec_core is making will return to. Its caller has saved its own stack pointer
// in `tag`, for exceptions. While a C method runs, the result may be anything.
static __always_inline __u64 find_loop_call(const struct frame_walk* walk, __u64 tag) {
  const __u64 frame_end = read_user_word(tag + walk->layout.at.rb_vm_tag.buf_sp);
  return read_user_word(frame_end - walk->layout.loop_frame_bytes - 8);
}

static __always_inline void walk_ruby_frames(struct frame_walk* walk, __u32 making) {
  const struct ap_ruby_offsets* at = &walk->layout.at;
  salt_with_collection(walk);
  if (!READ_STRUCT(walk->scratch, at->rb_execution_context_t.tag + 8, ruby_context(walk))) return;
  walk->own.cfp = FIELD(walk->scratch, at->rb_execution_context_t.cfp);
  if (!walk->own.cfp) return;
  walk->own.end_cfp = FIELD(walk->scratch, at->rb_execution_context_t.vm_stack) +
                      FIELD(walk->scratch, at->rb_execution_context_t.vm_stack_size) * 8;
  walk->own.making = making;
  walk->own.loop_call = find_loop_call(walk, FIELD(walk->scratch, at->rb_execution_context_t.tag));
  // Dummy frames and those of C blocks take a step and are not kept.
  take_frames(walk, 2 * AP_MAX_INTERPRETED_FRAMES);
}
