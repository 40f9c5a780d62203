// Walks CPython's frames, by the offsets in the build's ap_python_layout.
//
// A frame's key stands for its code object. That can be freed at any time and its address used again, so the
// key also covers how often code at that address has been freed. While the probe that counts this is off, the
// key covers a hash of the code's names instead.
#pragma once

#include "bpf/runtimes/python/python_events.h"

typedef struct ap_python_layout interpreter_layout;
typedef struct {
  __u64 frame;   // The _PyInterpreterFrame to read next.
  __u64 cframe;  // The _PyCFrame of the call of the interpreter's loop that runs it.
  __u64 f_code, prev_instr, previous, is_entry;  // The fields of the frame that was read last.
  __u64 co_filename, filename_hash;              // Neighbouring frames often share a file.
  __u64 window, window_end;  // The part of the frame stack that `message.text.file` holds.
} walker_state;

#include "bpf/collector/frame_walk.bpf.h"

// The verifier needs a bound for each loop. These two are far above what programs have.
enum { MOST_THREADS = 1024, MOST_LINE_TABLE_PIECES = 256 };

// Counts the code objects freed, by a hash of their address. A collision only makes code be announced again.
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

// A field of the code object that the walk has just read.
#define CODE_FIELD(walk, field) FIELD((walk)->code, (walk)->layout.at.field)

// Hashes a string or a bytes object, given the addresses of its length and its data. One read serves for
// most.
static __always_inline __u64 hash_python_object(struct frame_walk* walk, __u64 length_at, __u64 data_at) {
  const __u64 first = data_at - length_at;
  if (!READ_STRUCT(walk->scratch, first + HASHED_BYTES, length_at) || walk->scratch[0] > HASHED_BYTES)
    return hash_text(data_at, read_user_word(length_at));
  // What follows the data within its last word belongs to the object too, and does not change.
  const __u64 length = walk->scratch[0];
  __u64 hash = length;
  for (__u64 i = 0; i < HASHED_BYTES / 8; i++) {
    // This is hidden from the compiler, which would make a branch of it, and so 256 paths for the verifier.
    __u64 is_data = (i * 8 - length) >> 63;
    barrier_var(is_data);
    hash = (hash ^ FIELD(walk->scratch, first + i * 8) * is_data) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  }
  return hash;
}

static __always_inline __u64 hash_python_string(struct frame_walk* walk, __u64 string) {
  const struct ap_python_offsets* at = &walk->layout.at;
  return hash_python_object(walk, string + at->PyASCIIObject.length, string + at->PyASCIIObject.size);
}

// Copies a string into the message's name or file.
__noinline int copy_python_string(__u64 string, __u32 is_file) {
  enum { STATE_KIND_SHIFT = 2, STATE_KIND_MASK = 7, STATE_COMPACT = 0x20, STATE_ASCII = 0x40 };
  struct frame_walk* walk = current_walk();
  if (!walk) return 0;
  const struct ap_python_offsets* at = &walk->layout.at;
  const __u64 state = read_user_word(string + at->PyASCIIObject.state);
  const __u64 width = state >> STATE_KIND_SHIFT & STATE_KIND_MASK;
  const __u64 length = read_user_word(string + at->PyASCIIObject.length) * width;
  const __u64 from = !(state & STATE_COMPACT) ? read_user_word(string + at->PyUnicodeObject.data)
                     : state & STATE_ASCII    ? string + at->PyASCIIObject.size
                                              : string + at->PyCompactUnicodeObject.size;
  struct ap_key_text* text = &walk->message.text;
  if (is_file) {
    text->file_width = width;
    return text->file_length = copy_text(text->file, sizeof text->file, from, length);
  }
  text->name_width = width;
  return text->name_length = copy_text(text->name, sizeof text->name, from, length);
}

// Returns the bytes sent, 0 after the last, or -1 if the ring is full.
static __always_inline int send_line_table_piece(__u64 key, __u64 table, __u64 start) {
  struct frame_walk* walk = current_walk();
  if (!walk) return -1;
  const struct ap_python_offsets* at = &walk->layout.at;
  struct ap_key_text* text = &walk->message.text;
  __u64 length = read_user_word(table + at->PyVarObject.ob_size);
  if (length <= start) return 0;
  length = length - start < sizeof text->file ? length - start : sizeof text->file;
  text->line = start;
  length = text->file_length =
      copy_text(text->file, sizeof text->file, table + at->PyBytesObject.ob_sval + start, length);
  return send_text(AP_PYTHON_LINE_TABLE, key) ? (int)length : -1;
}

struct table_copy {
  __u64 key, table;
  int sent;
};

static long next_line_table_piece(__u32 index, struct table_copy* copy) {
  copy->sent = send_line_table_piece(copy->key, copy->table, (__u64)index * AP_TEXT_FILE_BYTES);
  return copy->sent != AP_TEXT_FILE_BYTES;
}

// Announces the code object that the walk has just read. Returns 0 if the ring is full.
__noinline int announce_python_code(__u64 key) {
  struct frame_walk* walk = current_walk();
  if (!walk) return 0;
  walk->own.window_end = 0;  // The message is about to overwrite the window.
  walk->message.text.line = CODE_FIELD(walk, PyCodeObject.co_firstlineno);
  copy_python_string(CODE_FIELD(walk, PyCodeObject.co_qualname), false);
  copy_python_string(CODE_FIELD(walk, PyCodeObject.co_filename), true);
  if (!send_text(AP_PYTHON_CODE, key)) return 0;
  struct table_copy copy = {key, CODE_FIELD(walk, PyCodeObject.co_linetable), 0};
  bpf_loop(MOST_LINE_TABLE_PIECES, next_line_table_piece, &copy, 0);
  if (copy.sent < 0) return 0;
  note_announced(key);
  return 1;
}

// The key of the code object that the walk has just read. Hashing its texts doubles the reads that a frame
// takes, so that is done only when frees of code are not being counted.
static __always_inline __u64 key_of_code(struct frame_walk* walk) {
  const struct ap_python_offsets* at = &walk->layout.at;
  const __u64 address = walk->own.f_code, file = CODE_FIELD(walk, PyCodeObject.co_filename),
              name = CODE_FIELD(walk, PyCodeObject.co_qualname),
              lines = CODE_FIELD(walk, PyCodeObject.co_linetable);
  const __u64 key = mix(mix(walk->salt + CODE_FIELD(walk, PyVarObject.ob_size), address),
                        CODE_FIELD(walk, PyCodeObject.co_firstlineno));
  const __u64* freed = times_freed(address);
  if (freed && !walk->is_paused && walk->layout.code_dealloc)
    return mix(key + lines, mix(mix(file, walk->interpreter.resumptions) + name, *freed));
  if (file != walk->own.co_filename) {
    walk->own.co_filename = file;
    walk->own.filename_hash = hash_python_string(walk, file);
  }
  const __u64 named = mix(key + walk->own.filename_hash, hash_python_string(walk, name));
  return mix(named,
             hash_python_object(walk, lines + at->PyVarObject.ob_size, lines + at->PyBytesObject.ob_sval));
}

// A frame's caller usually lies just below it, so one read of a window serves for many frames. The window
// starts no lower than the frame's page, since the page before may be unmapped.
static __always_inline bool read_python_frame(struct frame_walk* walk) {
  const struct ap_python_offsets* at = &walk->layout.at;
  walker_state* own = &walk->own;
  const __u64 start = own->frame, end = start + at->PyInterpreterFrame.localsplus;
  if (start < own->window || end > own->window_end) {
    __u64 bytes = start % PAGE_BYTES + at->PyInterpreterFrame.localsplus;
    barrier_var(bytes);
    if (bytes > AP_TEXT_FILE_BYTES) bytes = AP_TEXT_FILE_BYTES;
    own->window = end - bytes;
    own->window_end = end;
    if (!read_user(walk->message.text.file, bytes, end - bytes)) return false;
  }
  const __u64 offset = start - own->window;
  own->f_code = FIELD(walk->message.text.file, offset + at->PyInterpreterFrame.f_code);
  own->prev_instr = FIELD(walk->message.text.file, offset + at->PyInterpreterFrame.prev_instr);
  own->previous = FIELD(walk->message.text.file, offset + at->PyInterpreterFrame.previous);
  own->is_entry = FIELD(walk->message.text.file, offset + at->PyInterpreterFrame.is_entry) & 1;
  return true;
}

static __always_inline int take_frame(struct frame_walk* walk) {
  const struct ap_python_offsets* at = &walk->layout.at;
  walker_state* own = &walk->own;
  if (!own->frame) return AP_WALK_COMPLETE;
  if (!read_python_frame(walk)) return AP_WALK_FRAME_UNREADABLE;
  if (!READ_STRUCT(walk->code, at->PyCodeObject.co_code_adaptive, own->f_code))
    return AP_WALK_CODE_UNREADABLE;
  if (CODE_FIELD(walk, PyVarObject.ob_type) != relocated(walk, walk->layout.PyCode_Type))
    return AP_WALK_CODE_INVALID;
  const __u64 key = key_of_code(walk);

  // The _PyCFrame is a local of the native call, so its height above the stack pointer tells which call it
  // is.
  __u32 loop = 0;
  if (own->is_entry) {
    loop = (own->cframe - walk->sp) | 1;
    own->cframe = read_user_word(own->cframe + at->PyCFrame.previous);
  }
  // The position counts two-byte code units. It is -1 in a frame that has not started.
  const __u64 position = (own->prev_instr - own->f_code - at->PyCodeObject.co_code_adaptive) / 2;
  own->frame = own->previous;
  if (!was_announced(key) && !announce_python_code(key)) return AP_WALK_RING_FULL;
  return push_frame(walk, key, position, loop);
}

struct thread_search {
  __u64 thread;           // A PyThreadState.
  __u64 next, thread_id;  // Offsets in it.
};

// The id is pthread_self(), which on x86-64 is the thread pointer.
static __always_inline bool is_own_thread(const struct thread_search* search) {
  return search->thread &&
         read_user_word(search->thread + search->thread_id) == bpf_get_current_task_btf()->thread.fsbase;
}

static long try_next_thread(__u32 index, struct thread_search* search) {
  (void)index;
  if (!search->thread || is_own_thread(search)) return 1;
  search->thread = read_user_word(search->thread + search->next);
  return 0;
}

static __always_inline void walk_python_frames(struct frame_walk* walk) {
  const struct ap_python_offsets* at = &walk->layout.at;
  const __u64 runtime = relocated(walk, walk->layout.PyRuntime);
  struct thread_search search = {read_user_word(runtime + at->PyRuntimeState.gilstate_tstate_current),
                                 at->PyThreadState.next, at->PyThreadState.thread_id};
  // A thread that has let go of the GIL must be searched for.
  if (!is_own_thread(&search)) {
    const __u64 interpreter = read_user_word(runtime + at->PyRuntimeState.interpreters_main);
    search.thread = read_user_word(interpreter + at->PyInterpreterState.threads_head);
    bpf_loop(MOST_THREADS, try_next_thread, &search, 0);
    if (!is_own_thread(&search)) return;
  }
  walk->own.co_filename = walk->own.window_end = 0;
  walk->own.cframe = read_user_word(search.thread + at->PyThreadState.cframe);
  walk->own.frame = read_user_word(walk->own.cframe + at->PyCFrame.current_frame);
  take_frames(walk, AP_MAX_INTERPRETED_FRAMES + 1);
}
