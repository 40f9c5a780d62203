// Walks the frames of CPython 3.11. A code object can be freed at any time and its address used again, so its
// key also covers how often that has happened or, while the probe that counts this is off, what it holds.
#pragma once

#include "bpf/collector/script.bpf.h"

enum {
  PY_RUNTIME_MAIN_INTERPRETER = 48,
  PY_RUNTIME_LOCK_HOLDER = 576,
  PY_INTERPRETER_THREADS = 16,
  PY_THREAD_NEXT = 8,
  PY_THREAD_LOOP = 56,
  PY_THREAD_ID = 152,
  PY_LOOP_FRAME = 8,
  PY_LOOP_PREVIOUS = 16,
  PY_CODE_INSTRUCTIONS = 184,
  PY_BYTES_DATA = 32,
  PY_ASCII_DATA = 48,
  PY_WIDE_DATA = 72,
  PY_MAX_THREADS = 1024,
  PY_MAX_TABLE_PIECES = 256,
};

// Words of a frame, and of a code object.
enum { PY_FRAME_CODE = 4, PY_FRAME_PREVIOUS = 6, PY_FRAME_INSTRUCTION = 7, PY_FRAME_FLAGS = 8 };
enum { CODE_TYPE = 1, CODE_SIZE = 2, CODE_FIRST_LINE = 9, CODE_FILE = 14, CODE_NAME = 16, CODE_LINES = 17 };

// Code objects freed, by a hash of their address. One that shares a count is only told of again.
enum { FREED_CODE_BITS = 14 };
struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, 1 << FREED_CODE_BITS);
  __type(key, __u32);
  __type(value, __u64);
} freed_code SEC(".maps");

static __always_inline __u64* times_freed(__u64 code) {
  const __u32 index = code * 0x9e3779b97f4a7c15 >> (64 - FREED_CODE_BITS);
  return bpf_map_lookup_elem(&freed_code, &index);
}

// Hashes a string or a bytes object, whose data starts at `offset`. One read serves for most.
static __always_inline __u64 hash_python_object(struct script_walk* walk, __u64 object, const __u64 offset) {
  const __u64 first = (offset - 16) / 8;
  if (!read_user(walk->peek, sizeof walk->peek, object + 16) || walk->peek[0] > 64)
    return hash_text(object + offset, read_user_word(object + 16));
  // What follows the data within its last word belongs to the object too, and does not change.
  const __u64 length = walk->peek[0];
  __u64 hash = length;
  for (__u64 i = 0; i < 8; i++) {
    // Hidden from the compiler, which would make a branch of it, and so 256 paths for the verifier.
    __u64 is_data = (i * 8 - length) >> 63;
    barrier_var(is_data);
    hash = (hash ^ walk->peek[first + i] * is_data) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  }
  return hash;
}

// Copies a string into the message's name or file.
__noinline int copy_python_string(__u64 string, __u32 is_file) {
  enum { IS_COMPACT = 0x20, IS_ASCII = 0x40 };
  struct script_walk* walk = current_walk();
  const __u64 state = read_user_word(string + 32), width = state >> 2 & 7;
  if (!walk) return 0;
  const __u64 length = read_user_word(string + 16) * width;
  const __u64 from = !(state & IS_COMPACT) ? read_user_word(string + PY_WIDE_DATA)
                     : state & IS_ASCII    ? string + PY_ASCII_DATA
                                           : string + PY_WIDE_DATA;
  struct ap_script_text* text = &walk->message.text;
  if (is_file) {
    text->file_width = width;
    return text->file_length = copy_text(text->file, sizeof text->file, from, length);
  }
  text->name_width = width;
  return text->name_length = copy_text(text->name, sizeof text->name, from, length);
}

// Returns the bytes sent, 0 after the last, or -1.
static __always_inline int send_line_table_piece(__u64 key, __u64 table, __u64 start) {
  struct script_walk* walk = current_walk();
  if (!walk) return -1;
  struct ap_script_text* text = &walk->message.text;
  __u64 length = read_user_word(table + 16);
  if (length <= start) return 0;
  length = length - start < sizeof text->file ? length - start : sizeof text->file;
  text->line = start;
  length = text->file_length =
      copy_text(text->file, sizeof text->file, table + PY_BYTES_DATA + start, length);
  return send_script_text(AP_PYTHON_LINE_TABLE, key) ? (int)length : -1;
}

struct table_copy {
  __u64 key, table;
  int sent;
};

static long next_line_table_piece(__u32 index, struct table_copy* copy) {
  copy->sent = send_line_table_piece(copy->key, copy->table, (__u64)index * AP_SCRIPT_FILE_BYTES);
  return copy->sent != AP_SCRIPT_FILE_BYTES;
}

// For the code that the walk has just read. Returns 0 if the ring is full.
__noinline int tell_python_code(__u64 key) {
  struct script_walk* walk = current_walk();
  if (!walk) return 0;
  walk->window_end = 0;
  walk->message.text.line = walk->words[CODE_FIRST_LINE];
  copy_python_string(walk->words[CODE_NAME], false);
  copy_python_string(walk->words[CODE_FILE], true);
  if (!send_script_text(AP_PYTHON_CODE, key)) return 0;
  struct table_copy copy = {key, walk->words[CODE_LINES], 0};
  bpf_loop(PY_MAX_TABLE_PIECES, next_line_table_piece, &copy, 0);
  return copy.sent >= 0 && note_told(key);
}

// For the code that the walk has just read. Hashing its texts doubles the reads that a frame takes.
static __always_inline __u64 key_of_code(struct script_walk* walk) {
  const __u64 address = walk->frame[PY_FRAME_CODE], *code = walk->words;
  const __u64 key = mix(mix(walk->salt + code[CODE_SIZE], address), code[CODE_FIRST_LINE]);
  const __u64* freed = times_freed(address);
  if (freed && !walk->is_paused && walk->interpreter.places[AP_PYTHON_CODE_DESTRUCTOR]) {
    const __u64 texts = mix(mix(code[CODE_FILE], walk->interpreter.resumptions) + code[CODE_NAME], *freed);
    return mix(key + code[CODE_LINES], texts);
  }
  if (code[CODE_FILE] != walk->file) {
    walk->file = code[CODE_FILE];
    walk->file_hash = hash_python_object(walk, walk->file, PY_ASCII_DATA);
  }
  const __u64 named = mix(key + walk->file_hash, hash_python_object(walk, code[CODE_NAME], PY_ASCII_DATA));
  return mix(named, hash_python_object(walk, code[CODE_LINES], PY_BYTES_DATA));
}

// A frame's caller usually lies just below it, so one read serves for many. It stays within the frame's
// pages.
static __always_inline bool read_python_frame(struct script_walk* walk) {
  char* window = walk->message.text.file;
  const __u64 start = walk->next, end = start + sizeof walk->frame;
  if (start < walk->window || end > walk->window_end) {
    __u64 bytes = start % PAGE_BYTES + sizeof walk->frame;
    barrier_var(bytes);
    if (bytes > AP_SCRIPT_FILE_BYTES) bytes = AP_SCRIPT_FILE_BYTES;
    walk->window = end - bytes;
    walk->window_end = end;
    if (!read_user(window, bytes, end - bytes)) return false;
  }
  __u64 offset = start - walk->window;
  barrier_var(offset);
  if (offset > AP_SCRIPT_FILE_BYTES - sizeof walk->frame) return false;
  for (int i = PY_FRAME_CODE; i <= PY_FRAME_FLAGS; i++) walk->frame[i] = ((const __u64*)(window + offset))[i];
  return true;
}

static __always_inline bool take_python_frame(struct script_walk* walk) {
  const __u64 *frame = walk->frame, *code = walk->words;
  if (!read_python_frame(walk) || !read_user(walk->words, (CODE_LINES + 1) * 8, frame[PY_FRAME_CODE]) ||
      code[CODE_TYPE] != place_of(walk, AP_PYTHON_CODE_TYPE)) {
    return false;
  }
  const __u64 key = key_of_code(walk);

  __u32 loop = 0;
  if (frame[PY_FRAME_FLAGS] >> 32 & 1) {
    loop = (walk->limit - walk->sp) | 1;
    walk->limit = read_user_word(walk->limit + PY_LOOP_PREVIOUS);
  }
  // A frame that has not started stands before its first instruction.
  const __u64 position = (frame[PY_FRAME_INSTRUCTION] - frame[PY_FRAME_CODE] - PY_CODE_INSTRUCTIONS) / 2;
  walk->next = frame[PY_FRAME_PREVIOUS];
  return (was_told(key) || tell_python_code(key)) && push_frame(walk, key, position, loop);
}

// Returns 1 when the walk is over.
__noinline int step_python_walk(void) {
  struct script_walk* walk = current_walk();
  if (!walk) return 1;
  if (walk->next) return !take_python_frame(walk);
  walk->record.stack.is_cut_short = false;
  return 1;
}

static long next_python_frame(__u32 index, void* unused) {
  (void)index;
  (void)unused;
  return as_verdict(step_python_walk());
}

static __always_inline bool is_own_python_thread(__u64 thread) {
  return read_user_word(thread + PY_THREAD_ID) == bpf_get_current_task_btf()->thread.fsbase;
}

static long try_python_thread(__u32 index, __u64* thread) {
  (void)index;
  if (!*thread || is_own_python_thread(*thread)) return 1;
  *thread = read_user_word(*thread + PY_THREAD_NEXT);
  return 0;
}

// A thread that has let go of the interpreter's lock must be searched for.
static __always_inline int walk_python_frames(struct script_walk* walk) {
  const __u64 runtime = place_of(walk, AP_PYTHON_RUNTIME);
  __u64 thread = read_user_word(runtime + PY_RUNTIME_LOCK_HOLDER);
  if (!thread || !is_own_python_thread(thread)) {
    thread = read_user_word(read_user_word(runtime + PY_RUNTIME_MAIN_INTERPRETER) + PY_INTERPRETER_THREADS);
    bpf_loop(PY_MAX_THREADS, try_python_thread, &thread, 0);
    if (!thread || !is_own_python_thread(thread)) return 0;
  }
  walk->limit = read_user_word(thread + PY_THREAD_LOOP);
  walk->next = read_user_word(walk->limit + PY_LOOP_FRAME);
  walk->record.stack.is_cut_short = true;
  bpf_loop(AP_MAX_SCRIPT_FRAMES + 1, next_python_frame, NULL, 0);
  return 0;
}
