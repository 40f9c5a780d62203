// Walks CPython's frames, by the offsets in the build's ap_python_layout.
//
// A frame's key stands for its code object. That can be freed at any time and its address used again, so the
// key also covers how often code at that address has been freed. While the probe that counts this is off, the
// key covers a hash of the code's names instead.
#pragma once

#include "bpf/runtimes/python/python_events.h"

typedef struct ap_python_layout interpreter_layout;
typedef struct {
  __u64 interpreter, thread;  // The PyInterpreterState being searched, and the PyThreadState to try next.
  __u64 has_subinterpreters;
  __u64 frame;                       // The frame to read next.
  __u64 cframe;                      // The _PyCFrame of the call of the interpreter's loop that runs it.
  __u64 f_code;                      // Of the frame that was read last.
  __u64 code_type;                   // The address of PyCode_Type.
  __u64 co_filename, filename_hash;  // Neighbouring frames often share a file.
  __u64 window, window_end;          // The part of the frame stack that `message.text.file` holds.
  // These last from one walk to the thread's next.
  __u64 known_thread;  // Its PyThreadState, when it last had one.
  __u64 latest_block;  // See python_types.bpf.h.
  __u64 is_latest_from_table;
} walker_state;

#include "bpf/collector/frame_walk.bpf.h"

// The verifier needs a bound for each loop. These two are far above what programs have.
enum { MOST_THREADS = 4096, MOST_LINE_TABLE_PIECES = 256 };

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
  enum { STATE_KIND = 7, STATE_COMPACT = 8, STATE_ASCII = 16 };
  struct frame_walk* walk = current_walk();
  if (!walk) return 0;
  const struct ap_python_offsets* at = &walk->layout.at;
  const __u64 state = read_user_word(string + at->PyASCIIObject.state) >> (at->PyASCIIObject.kind_bit & 63);
  const __u64 width = state & STATE_KIND;
  const __u64 length = read_user_word(string + at->PyASCIIObject.length) * width;
  // A string that is not compact has a pointer where a compact one has its data.
  const __u64 from = !(state & STATE_COMPACT) ? read_user_word(string + at->PyCompactUnicodeObject.size)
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
  if (freed && !walk->is_paused && walk->layout.sees_freed_code)
    return mix(key + lines, mix(mix(file, walk->interpreter.resumptions) + name, *freed));
  if (file != walk->own.co_filename) {
    walk->own.co_filename = file;
    walk->own.filename_hash = hash_python_string(walk, file);
  }
  const __u64 named = mix(key + walk->own.filename_hash, hash_python_string(walk, name));
  return mix(named,
             hash_python_object(walk, lines + at->PyVarObject.ob_size, lines + at->PyBytesObject.ob_sval));
}

// From 3.11 a frame's caller usually lies just below it, so one read of a window serves for many frames. The
// window starts no lower than the frame's page, since the page before may be unmapped.
static __always_inline bool read_python_frame(struct frame_walk* walk) {
  walker_state* own = &walk->own;
  const __u64 start = own->frame, end = start + walk->layout.frame_bytes;
  if (start >= own->window && end <= own->window_end) return true;
  __u64 bytes = (walk->layout.minor >= 11 ? start % PAGE_BYTES : 0) + walk->layout.frame_bytes;
  barrier_var(bytes);
  if (bytes > AP_TEXT_FILE_BYTES) bytes = AP_TEXT_FILE_BYTES;
  own->window = end - bytes;
  own->window_end = end;
  return read_user(walk->message.text.file, bytes, end - bytes);
}

// A field of the frame at `frame`, which the window must hold.
#define FRAME_FIELD(walk, frame, field) \
  FIELD((walk)->message.text.file, (frame) - (walk)->own.window + (walk)->layout.at.PyInterpreterFrame.field)

// Notes that the last frame taken is the outermost of one native call of the interpreter's loop. `local` is
// one of that call's variables, so its height above the stack pointer tells which call it is.
__noinline int end_python_loop(__u64 local) {
  struct frame_walk* walk = current_walk();
  if (!walk) return 0;
  __u64 last = walk->count - 1;
  barrier_var(last);
  if (last < AP_MAX_INTERPRETED_FRAMES && !walk->record.frames[last].loop)
    walk->record.frames[last].loop = (local - walk->sp) | 1;
  return 0;
}

// How many two-byte code units into its code the frame is; negative if it has not started.
static __always_inline __s32 position_of(struct frame_walk* walk, __u64 frame) {
  const struct ap_python_offsets* at = &walk->layout.at;
  const __u64 instruction = FRAME_FIELD(walk, frame, prev_instr);
  if (walk->layout.minor <= 10) return (__s32)instruction >> (walk->layout.minor == 9);
  __u64 start = walk->own.f_code + at->PyCodeObject.co_code_adaptive;
  // Each thread may run a copy of its own. They are listed after a word for their number.
  const __u64 copy = (__u32)FRAME_FIELD(walk, frame, tlbc_index);
  if (at->PyCodeObject.co_tlbc && copy)
    start = read_user_word(CODE_FIELD(walk, PyCodeObject.co_tlbc) + 8 + copy * 8);
  return (__s32)((instruction - start) >> 1);
}

// Takes the frame whose code the walk has just read. Returns as a step of a walk does.
__noinline int take_python_code(__s32 position) {
  struct frame_walk* walk = current_walk();
  if (!walk) return AP_WALK_NO_STORAGE;
  // Python itself shows no frame that is still making its cells or its generator, nor the stub that 3.13
  // puts beneath __init__, which never gets that far.
  if (walk->layout.minor >= 11 && position < (__s32)CODE_FIELD(walk, PyCodeObject.co_firsttraceable))
    return WALK_ON;
  const __u64 key = key_of_code(walk);
  if (!was_announced(key) && !announce_python_code(key)) return AP_WALK_RING_FULL;
  return push_frame(walk, key, position, 0);
}

static __always_inline int take_python_frame(struct frame_walk* walk) {
  enum { FIRST_ENTRY_OWNER = 3, REFERENCE_TAGS = 7 };
  walker_state* own = &walk->own;
  const __u64 frame = own->frame, minor = walk->layout.minor;
  if (!read_python_frame(walk)) return AP_WALK_FRAME_UNREADABLE;
  own->frame = FRAME_FIELD(walk, frame, previous);
  // From 3.12, each call of the loop starts with a frame that has no code, among its own variables.
  if (minor >= 12 && (__u8)FRAME_FIELD(walk, frame, owner) >= FIRST_ENTRY_OWNER) {
    end_python_loop(frame);
    return WALK_ON;
  }
  const bool is_entry = minor <= 10 || (minor == 11 && FRAME_FIELD(walk, frame, is_entry) & 1);
  own->f_code = FRAME_FIELD(walk, frame, f_code) & ~(__u64)REFERENCE_TAGS;
  if (!READ_STRUCT(walk->code, walk->layout.code_bytes, own->f_code)) return AP_WALK_CODE_UNREADABLE;
  if (CODE_FIELD(walk, PyVarObject.ob_type) != own->code_type) return AP_WALK_CODE_INVALID;
  const int result = take_python_code(position_of(walk, frame));
  if (!is_entry) return result;
  // 3.9 has no cframe, so there the daemon counts the calls of the loop.
  end_python_loop(own->cframe);
  if (own->cframe) own->cframe = read_user_word(own->cframe + walk->layout.at.PyCFrame.previous);
  return result;
}

// Thread libraries put a thread's control block just above its stack, and the main thread's far below.
static __always_inline bool is_on_own_stack(const struct frame_walk* walk, __u64 address) {
  const struct task_struct* task = bpf_get_current_task_btf();
  const __u64 thread_top = task->thread.fsbase, main_top = task->mm->start_stack;
  return address > walk->sp && address < (thread_top > walk->sp ? thread_top : main_top);
}

// Goes to the innermost frame of a PyThreadState, if it has any and the current thread is running them.
__noinline int enter_python_thread(__u64 thread) {
  struct frame_walk* walk = current_walk();
  if (!walk || !thread) return 0;
  const struct ap_python_offsets* at = &walk->layout.at;
  walker_state* own = &walk->own;
  // Before 3.13, a sub-interpreter has one state, which any thread may borrow without changing its id.
  const bool may_be_borrowed = own->has_subinterpreters && at->PyThreadState.cframe;
  // The id is pthread_self(), which on x86-64 is the thread pointer.
  if (!may_be_borrowed &&
      read_user_word(thread + at->PyThreadState.thread_id) != bpf_get_current_task_btf()->thread.fsbase)
    return 0;
  own->cframe = at->PyThreadState.cframe ? read_user_word(thread + at->PyThreadState.cframe) : 0;
  if (may_be_borrowed && !is_on_own_stack(walk, own->cframe)) return 0;
  own->frame = read_user_word(at->PyThreadState.current_frame ? thread + at->PyThreadState.current_frame
                                                              : own->cframe + at->PyCFrame.current_frame);
  if (!own->frame) return 0;
  own->known_thread = thread;
  own->thread = 0;
  return 1;
}

// A thread is searched for, since Python forgets which state is a thread's own while it has let go of the
// GIL. Interpreters are listed newest first, so the frames of one come before those of the one that runs it.
static __always_inline int try_next_thread(struct frame_walk* walk) {
  const struct ap_python_offsets* at = &walk->layout.at;
  walker_state* own = &walk->own;
  if (own->thread) {
    if (!enter_python_thread(own->thread)) own->thread = read_user_word(own->thread + at->PyThreadState.next);
    return WALK_ON;
  }
  if (!own->interpreter) return walk->count ? AP_WALK_COMPLETE : AP_WALK_NO_THREAD;
  own->thread = read_user_word(own->interpreter + at->PyInterpreterState.threads_head);
  own->interpreter = read_user_word(own->interpreter + at->PyInterpreterState.next);
  return WALK_ON;
}

static __always_inline int take_frame(struct frame_walk* walk) {
  return walk->own.frame ? take_python_frame(walk) : try_next_thread(walk);
}

static __always_inline __u64 address_of(const struct frame_walk* walk,
                                        const struct ap_python_variable* variable) {
  const __u64 address = relocated(walk, variable->address);
  return variable->is_slot ? read_user_word(address) : address;
}

static __always_inline void walk_python_frames(struct frame_walk* walk) {
  const struct ap_python_offsets* at = &walk->layout.at;
  walker_state* own = &walk->own;
  own->frame = own->thread = own->co_filename = own->window_end = 0;
  own->code_type = address_of(walk, &walk->layout.PyCode_Type);
  own->interpreter =
      read_user_word(address_of(walk, &walk->layout.PyRuntime) + at->PyRuntimeState.interpreters_head);
  if (!own->interpreter) return;
  own->has_subinterpreters = read_user_word(own->interpreter + at->PyInterpreterState.next);
  if (!own->has_subinterpreters && enter_python_thread(own->known_thread)) own->interpreter = 0;
  // Each frame that is shown may come with an entry frame and a stub.
  take_frames(walk, MOST_THREADS + 3 * AP_MAX_INTERPRETED_FRAMES);
  if (!walk->count) own->known_thread = 0;
}
