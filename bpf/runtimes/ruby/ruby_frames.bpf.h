// Walks the frames of Ruby 3.1, and names the files that are being loaded.
#pragma once

#include "bpf/collector/script.bpf.h"

enum {
  RUBY_T_STRING = 5,
  RUBY_T_ARRAY = 7,
  RUBY_EMBED_FLAG = 0x2000,  // Set in an array that is embedded, and in a string that is not.
  RUBY_FRAME_BYTES = 64,
  RUBY_CONTEXT_FRAME = 16,
  RUBY_VM_OBJSPACE = 0x450,
  RUBY_OBJSPACE_FLAGS = 0x10,
  RUBY_OBJSPACE_COUNT = 0x1b8,
};

// Words of a control frame, and of an instruction sequence's body.
enum { CFP_PC = 0, CFP_ISEQ = 2, CFP_EP = 4 };
enum {
  BODY_CODE = 1,
  BODY_PATH = 8,
  BODY_LABEL = 10,
  BODY_LINES = 15,
  BODY_LINE_COUNT = 17,
  BODY_RANKS = 18
};

enum {
  FRAME_MAGIC_MASK = 0x7fff0001,
  FRAME_OF_C_METHOD = 0x55550001,
  FRAME_DUMMY = 0x79990001,
  FRAME_ENDS_LOOP = 0x20,
};

// A call that loads a file. No probe ends it, since an exception would skip that: it lasts while its frame
// and its return address are in place.
struct ruby_load {
  __u64 frame, method;
  __u64 sp, return_address;
  __u64 request;
  __u64 serial;
  __u32 generation;
  __u16 resumptions;
  __u16 length;
  __u8 is_found;
  __u8 is_relative;  // Until it has passed its request on as an absolute one.
  char text[420];    // The request, and then the path.
};

enum { MAX_RUBY_LOADS = 16 };
struct ruby_loads {
  struct ruby_load loads[MAX_RUBY_LOADS];
};
_Static_assert(sizeof(struct ruby_loads) <= LARGEST_THREAD_VALUE, "");

THREAD_STORAGE(struct ruby_loads, ruby_loads);

static __always_inline struct ruby_loads* loads_of_thread(__u64 flags) {
  return bpf_task_storage_get(&ruby_loads, bpf_get_current_task_btf(), NULL, flags);
}

struct ruby_text {
  __u64 address, length;
};

static __always_inline struct ruby_text ruby_string(__u64 string) {
  __u64 words[4];
  if (!read_user(words, sizeof words, string) || (words[0] & AP_RUBY_TYPE_MASK) != RUBY_T_STRING)
    return (struct ruby_text){};
  if (words[0] & RUBY_EMBED_FLAG) return (struct ruby_text){words[3], words[2]};
  return (struct ruby_text){string + 16, words[0] >> 14 & 31};
}

// Anything but an array is its own element.
__noinline __u64 ruby_element(__u64 array, __u64 index) {
  const __u64 flags = read_user_word(array);
  if ((flags & AP_RUBY_TYPE_MASK) != RUBY_T_ARRAY) return array;
  return read_user_word((flags & RUBY_EMBED_FLAG ? array + 16 : read_user_word(array + 32)) + index * 8);
}

// Copies a string into the message's name or file.
__noinline int copy_ruby_string(__u64 string, __u32 is_file) {
  struct script_walk* walk = current_walk();
  if (!walk) return 0;
  struct ap_script_text* text = &walk->message.text;
  const struct ruby_text from = ruby_string(string);
  if (is_file) return text->file_length = copy_text(text->file, sizeof text->file, from.address, from.length);
  return text->name_length = copy_text(text->name, sizeof text->name, from.address, from.length);
}

static __always_inline __u64 count_bits(__u64 bits) {
  bits -= (bits >> 1) & 0x5555555555555555;
  bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333);
  return ((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

// How many line entries start at or before `index`. The table has six words of nine ready counts, and then a
// bit for each index, in blocks of 512 with a count before the block and before each of its words.
static __always_inline __u64 ruby_rank(__u64 table, __u64 index) {
  enum { READY = 54, READY_BYTES = 48, BLOCK_BYTES = 80 };
  if (index < READY) return read_user_word(table + index / 9 * 8) >> (index % 9 * 7) & 0x7f;
  index -= READY;
  const __u64 block = table + READY_BYTES + index / 512 * BLOCK_BYTES, word = index % 512 / 64;
  const __u64 before_word = word ? read_user_word(block + 8) >> ((word - 1) * 9) & 0x1ff : 0;
  return (__u32)read_user_word(block) + before_word +
         count_bits(read_user_word(block + 16 + word * 8) << (63 - index % 64));
}

__noinline int ruby_line(__u64 lines, __u32 count, __u64 ranks, __u64 index) {
  const __u64 rank = count > 1 ? ruby_rank(ranks, index) : count;
  return rank && rank <= count ? (int)read_user_word(lines + (rank - 1) * 12) : 0;
}

// For the frame that the walk has just read. These return 0 if the frame makes no sense or the ring is full.
__noinline int tell_ruby_line(__u64 key) {
  struct script_walk* walk = current_walk();
  if (!walk) return 0;
  const __u64 pc = walk->frame[CFP_PC], *body = walk->words;
  if (!read_user(walk->words, (BODY_RANKS + 1) * 8, read_user_word(walk->frame[CFP_ISEQ] + 16))) return 0;
  const __u64 index = (pc - body[BODY_CODE]) / 8, size = body[0] >> 32;
  if (index > size) return 0;

  struct ap_script_text* text = &walk->message.text;
  const __u64 lines = body[BODY_LINES], count = body[BODY_LINE_COUNT], ranks = body[BODY_RANKS];
  text->ruby.index = index;
  text->ruby.making = index < size ? walk->making : AP_RUBY_CALLER;
  text->ruby.line_before = (__u32)ruby_line(lines, count, ranks, index ? index - 1 : 0);
  if (text->ruby.making != AP_RUBY_CALLER) {
    text->line = ruby_line(lines, count, ranks, index);
    text->ruby.loop_call = walk->loop_call;
    read_user(text->ruby.code, sizeof text->ruby.code, pc + 8 - sizeof text->ruby.code);
  }
  copy_ruby_string(body[BODY_LABEL], false);
  copy_ruby_string(ruby_element(body[BODY_PATH], 0), true);
  return send_script_text(AP_RUBY_LINE, key) && note_told(key);
}

__noinline int tell_ruby_method(__u64 key, __u64 method) {
  enum { LAST_OPERATOR_ID = 0xa9, NAMES_IN_A_ROW = 512 };
  const struct script_walk* walk = current_walk();
  if (!walk) return 0;
  const __u64 id = read_user_word(read_user_word(method + 16) + 32);
  const __u64 serial = id > LAST_OPERATOR_ID ? id >> 4 : id;
  const __u64 row =
      ruby_element(read_user_word(place_of(walk, AP_RUBY_SYMBOL_NAMES)), serial / NAMES_IN_A_ROW);
  copy_ruby_string(ruby_element(row, serial % NAMES_IN_A_ROW * 2), false);
  return send_script_text(AP_RUBY_C_METHOD, key) && note_told(key);
}

static __always_inline bool is_load_under_way(const struct ruby_load* load, const struct script_walk* walk) {
  return load->sp >= walk->sp && read_user_word(load->sp) == load->return_address &&
         load->resumptions == walk->interpreter.resumptions &&
         load->generation == walk->message.head.header.generation;
}

// The number of the load that this frame is making, or -1.
__noinline int find_ruby_load(__u64 frame, __u64 method) {
  const struct ruby_loads* thread = loads_of_thread(0);
  if (!thread) return -1;
  __u64 found = 0;
  // No two loads have the same frame.
  for (__u64 i = 0; i < MAX_RUBY_LOADS && !found; i++) {
    if (thread->loads[i].frame == frame) found = i + 1;
  }
  if (!found--) return -1;
  const struct script_walk* walk = current_walk();
  barrier_var(found);
  const struct ruby_load* load = &thread->loads[found & (MAX_RUBY_LOADS - 1)];
  return walk && load->method == method && is_load_under_way(load, walk) ? (int)found : -1;
}

// Returns the key of the load's frame, or 0.
__noinline __u64 tell_ruby_load(__u32 number) {
  const struct ruby_loads* thread = loads_of_thread(0);
  struct script_walk* walk = current_walk();
  if (!thread || !walk) return 0;
  const struct ruby_load* load = &thread->loads[number & (MAX_RUBY_LOADS - 1)];
  const __u64 key = mix(mix(walk->salt, load->serial), load->is_found);
  if (was_told(key)) return key;
  bpf_probe_read_kernel(walk->message.text.file, sizeof load->text, load->text);
  walk->message.text.file_length = load->length;
  walk->message.text.request = load->request;
  return send_script_text(load->is_found ? AP_RUBY_LOAD : AP_RUBY_SEARCH, key) && note_told(key) ? key : 0;
}

static __always_inline bool take_ruby_frame(struct script_walk* walk) {
  const __u64 address = walk->next;
  __u64* environment = walk->peek;  // The method, a link, and the flags.
  if (!read_user(walk->frame, (CFP_EP + 1) * 8, address) ||
      !read_user(environment, 24, walk->frame[CFP_EP] - 16))
    return false;
  const __u64 pc = walk->frame[CFP_PC], method = environment[0], flags = environment[2];
  const __u64 magic = flags & FRAME_MAGIC_MASK;
  if (!(magic & 1) || magic == 1) return false;
  if (magic == FRAME_DUMMY) return true;
  if (pc) {
    const __u64 key = mix(walk->salt + walk->loop_call, pc << 8 | walk->making);
    return (was_told(key) || tell_ruby_line(key)) && push_frame(walk, key, 0, flags & FRAME_ENDS_LOOP);
  }
  const int load = find_ruby_load(address, method);
  if (load >= 0) {
    const __u64 key = tell_ruby_load(load);
    if (!key || !push_frame(walk, key, 0, 0)) return false;
  }
  if (magic != FRAME_OF_C_METHOD) return true;
  const __u64 key = mix(walk->salt, method << 8 | 0xff);
  return (was_told(key) || tell_ruby_method(key, method)) && push_frame(walk, key, 0, 0);
}

// Returns 1 when the walk is over.
__noinline int step_ruby_walk(void) {
  struct script_walk* walk = current_walk();
  if (!walk) return 1;
  if (walk->next >= walk->limit) {
    walk->record.stack.is_cut_short = false;
    return 1;
  }
  if (!take_ruby_frame(walk)) return 1;
  walk->next += RUBY_FRAME_BYTES;
  walk->making = AP_RUBY_CALLER;
  walk->loop_call = 0;
  return 0;
}

static long next_ruby_frame(__u32 index, void* unused) {
  (void)index;
  (void)unused;
  return as_verdict(step_ruby_walk());
}

// The thread's own, from glibc's table of thread-local blocks: the one that holds the lock may be another.
static __always_inline __u64 ruby_context(const struct script_walk* walk) {
  __u64 index[2];  // Module, offset.
  const __u64 table = read_user_word(bpf_get_current_task_btf()->thread.fsbase + 8);
  if (!read_user(index, sizeof index, place_of(walk, AP_RUBY_TLS_INDEX))) return 0;
  if (index[0] - 1 >= read_user_word(table - 16)) return 0;
  const __u64 block = read_user_word(table + index[0] * 16);
  return block & 1 ? 0 : read_user_word(block + index[1]);
}

// Code, methods and classes are freed and moved only while the collector sweeps, and not if they were seen in
// use during that sweep. So an address stands for one thing until marking next begins or ends.
static __always_inline void salt_with_collection(struct script_walk* walk) {
  enum { MODE_MARKING = 1 };
  const __u64 objspace = read_user_word(read_user_word(place_of(walk, AP_RUBY_VM)) + RUBY_VM_OBJSPACE);
  const __u64 is_marking = read_user_word(objspace + RUBY_OBJSPACE_FLAGS) & MODE_MARKING;
  walk->salt = mix(walk->salt, read_user_word(objspace + RUBY_OBJSPACE_COUNT) << 1 | is_marking);
}

// The loop's caller has saved its stack pointer for exceptions. While a C method runs this may be anything.
static __always_inline __u64 find_loop_call(const struct script_walk* walk, __u64 catcher) {
  enum { SAVED_STACK_POINTER = 32 };
  const __u64 frame_end = read_user_word(catcher + SAVED_STACK_POINTER);
  return read_user_word(frame_end - walk->interpreter.places[AP_RUBY_LOOP_FRAME_BYTES] - 8);
}

static __always_inline int walk_ruby_frames(struct script_walk* walk, __u32 making) {
  salt_with_collection(walk);
  __u64* context = walk->peek;  // The stack, its size in words, and the innermost frame and catcher.
  if (!read_user(context, 32, ruby_context(walk)) || !context[2]) return 0;
  walk->limit = context[0] + context[1] * 8;
  walk->next = context[2];
  walk->making = making;
  walk->loop_call = find_loop_call(walk, context[3]);
  walk->record.stack.is_cut_short = true;
  bpf_loop(2 * AP_MAX_SCRIPT_FRAMES, next_ruby_frame, NULL, 0);
  return 0;
}
