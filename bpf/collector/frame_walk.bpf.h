// What the walkers of interpreters' frames share: the state of a walk, announcing keys, and sending stacks.
//
// Before including this, a runtime defines two types: `interpreter_layout`, which the daemon fills in for
// each build with its addresses and offsets, and `walker_state`, for its own variables. The state lives in a
// map because the BPF stack is small, and because the verifier would follow every value on it.
#pragma once

#include "bpf/collector/interpreter_events.h"
#include "bpf/core/guarded.bpf.h"
#include "bpf/core/shared.bpf.h"

struct frame_walk {
  struct ap_interpreter interpreter;
  interpreter_layout layout;
  walker_state own;
  __u64 salt;  // Goes into every key, so that keys differ between process images and between epochs.
  __u64 sp;
  __u64 count;
  __u64 is_paused;
  // Two buffers for copies of the target's structures. Their sizes are powers of two, for FIELD().
  __u64 code[32];
  __u64 scratch[16];

  struct {
    struct ap_detail head;
    struct ap_interpreted_stack stack;
    struct ap_interpreted_frame frames[AP_MAX_INTERPRETED_FRAMES];
  } record;
  struct {
    struct ap_detail head;
    struct ap_key_text text;
  } message;
};

// Newer kernels refuse to make a larger value for a thread from within a program.
enum { LARGEST_THREAD_VALUE = 8000 };
_Static_assert(sizeof(struct frame_walk) <= LARGEST_THREAD_VALUE, "");

// A walk is kept by thread and not by processor, since these programs can be preempted.
THREAD_STORAGE(struct frame_walk, frame_walks);

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, AP_MAX_LAYOUTS);
  __type(key, __u32);
  __type(value, interpreter_layout);
} layouts SEC(".maps");

// A cache of the keys that have been announced. One that is pushed out is announced again, so the size only
// has to hold the lines that are busy in one epoch.
enum { ANNOUNCED_KEY_BITS = 15 };
struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, 1 << ANNOUNCED_KEY_BITS);
  __type(key, __u32);
  __type(value, __u64);
} announced_keys SEC(".maps");

static __always_inline struct frame_walk* current_walk(void) {
  return bpf_task_storage_get(&frame_walks, bpf_get_current_task_btf(), NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

static __always_inline const interpreter_layout* find_layout(__u32 number) {
  return bpf_map_lookup_elem(&layouts, &number);
}

static __always_inline __u64 mix(__u64 hash, __u64 word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
}

static __always_inline bool read_user(void* to, __u32 bytes, __u64 from) {
  return !bpf_probe_read_user(to, bytes, (const void*)from);
}

static __always_inline __u64 field_in(const void* buffer, __u64 buffer_bytes, __u64 offset) {
  barrier_var(offset);
  return *(const __u64*)((const char*)buffer + (offset & (buffer_bytes - 8))) >> (offset & 7) * 8;
}

// A layout's offsets and sizes are unknown to the verifier, so these mask them to the buffer, which costs no
// branch. FIELD gives the field at `offset` in its low bits; the caller casts a narrow one to its type.
#define FIELD(buffer, offset) field_in(buffer, sizeof(buffer), offset)
#define READ_STRUCT(buffer, bytes, from) read_user(buffer, (bytes) & (sizeof(buffer) - 1), from)

// Turns an address in the interpreter's file into one in this process.
static __always_inline __u64 relocated(const struct frame_walk* walk, __u64 address) {
  return walk->interpreter.bias + address;
}

static __always_inline struct frame_walk* begin_walk(const struct caller* caller, __u64 sp) {
  const struct ap_process* process = caller->process;
  struct frame_walk* walk = current_walk();
  const interpreter_layout* layout = find_layout(process->interpreter.layout);
  if (!walk || !layout) return NULL;
  walk->interpreter = process->interpreter;
  walk->layout = *layout;
  fill_header(&walk->message.head.header, caller, (enum ap_event_kind)AP_MESSAGE,
              walk->interpreter.allocator);
  walk->record.stack =
      (struct ap_interpreted_stack){.epoch = walk->message.head.header.time >> AP_EPOCH_SHIFT,
                                    .interpreter = walk->interpreter.allocator,
                                    .result = AP_WALK_NO_THREAD,
                                    .mark = AP_INTERPRETED_STACK_MARK};
  walk->record.head.type = 0;
  walk->salt = mix(0, (__u64)process->generation << 32 | walk->record.stack.epoch);
  walk->sp = sp;
  walk->is_paused = is_allocator_paused(process, process->interpreter.allocator);
  walk->count = 0;
  return walk;
}

// A step of a walk returns this to go on, and otherwise the ap_walk_result that ends the walk.
enum { WALK_ON = 255 };

// The runtime defines this. It takes one frame, and moves on to that frame's caller.
static __always_inline int take_frame(struct frame_walk* walk);

// This is global so that the verifier checks a step once, and not once for each turn of the loop.
__noinline int step_walk(void) {
  struct frame_walk* walk = current_walk();
  if (!walk) return 1;
  const int result = take_frame(walk);
  if (result == WALK_ON) return 0;
  walk->record.stack.result = result;
  return 1;
}

static long next_frame(__u32 index, void* unused) {
  (void)index;
  (void)unused;
  long is_over = step_walk();
  barrier_var(is_over);  // The verifier must see that this returns 0 or 1.
  return is_over & 1;
}

static __always_inline void take_frames(struct frame_walk* walk, __u32 most_steps) {
  walk->record.stack.result = AP_WALK_TOO_DEEP;
  bpf_loop(most_steps, next_frame, NULL, 0);
}

static __always_inline int push_frame(struct frame_walk* walk, __u64 key, __u32 position, __u32 loop) {
  __u64 count = walk->count;
  barrier_var(count);
  if (count >= AP_MAX_INTERPRETED_FRAMES) return AP_WALK_TOO_DEEP;
  walk->record.frames[count] = (struct ap_interpreted_frame){key, position, loop};
  walk->count = count + 1;
  return WALK_ON;
}

static __always_inline __u64* announced_slot(__u64 key) {
  const __u32 index = key >> (64 - ANNOUNCED_KEY_BITS);
  return bpf_map_lookup_elem(&announced_keys, &index);
}

static __always_inline bool was_announced(__u64 key) {
  const __u64* slot = announced_slot(key);
  return slot && *slot == key;
}

static __always_inline void note_announced(__u64 key) {
  __u64* slot = announced_slot(key);
  if (slot) *slot = key;
}

// These records never wake the daemon, since the allocation's own record follows and sees to that.
static __always_inline bool send_quietly(const struct ap_globals* all, void* record, __u64 bytes) {
  return ring_is_below(all, ALLOCATIONS_BELOW) && !bpf_ringbuf_output(&ring, record, bytes, BPF_RB_NO_WAKEUP);
}

// Sends the walk's message, and clears its lengths. Returns 0 if the ring is full.
__noinline int send_text(__u32 tag, __u64 key) {
  struct frame_walk* walk = current_walk();
  const struct ap_globals* all = get_globals();
  if (!walk || !all) return 0;
  struct ap_key_text* text = &walk->message.text;
  walk->message.head.type = tag;
  text->key = key;
  text->epoch = walk->record.stack.epoch;
  __u64 length = text->file_length;
  barrier_var(length);
  if (length > AP_TEXT_FILE_BYTES) length = AP_TEXT_FILE_BYTES;
  const bool sent = send_quietly(all, &walk->message, sizeof walk->message - AP_TEXT_FILE_BYTES + length);
  text->name_length = text->file_length = 0;
  return sent;
}

// Sends the walk's message as the whole announcement of a key. Returns as a step of a walk does.
static __always_inline int announce(__u32 tag, __u64 key) {
  if (!send_text(tag, key)) return AP_WALK_RING_FULL;
  note_announced(key);
  return WALK_ON;
}

// Sends the frames, with `record.head.block` as the caller has set it.
static __always_inline bool send_frames(const struct caller* caller, struct frame_walk* walk, __u8 allocator,
                                        __u16 flags) {
  fill_header(&walk->record.head.header, caller, (enum ap_event_kind)AP_DETAIL, allocator);
  walk->record.head.header.flags = flags;
  __u64 count = walk->count;
  barrier_var(count);
  if (count > AP_MAX_INTERPRETED_FRAMES) count = AP_MAX_INTERPRETED_FRAMES;
  const __u64 bytes =
      sizeof walk->record - sizeof walk->record.frames + count * sizeof walk->record.frames[0];
  if (flags & AP_STACK_FOLLOWS) return send_quietly(caller->globals, &walk->record, bytes);
  walk->record.head.header.flags |= guarded_unless_dumpable();
  struct ap_globals* all = caller->globals;
  const bool wake = all->daemon_asleep && !ring_is_below(all, WAKE_ABOVE);
  if (wake) all->daemon_asleep = false;
  return ring_is_below(all, ALLOCATIONS_BELOW) &&
         !bpf_ringbuf_output(&ring, &walk->record, bytes, wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

// Copies a text, or its end if it is too long, and returns the bytes copied. `room` must be a constant.
static __always_inline __u64 copy_text(char* to, __u64 room, __u64 from, __u64 length) {
  if (length > room) {
    from += length - room;
    length = room;
  }
  barrier_var(length);
  return length <= room && !bpf_probe_read_user(to, length, (const void*)from) ? length : 0;
}

// Texts are told apart by their length and by this many of their last bytes, where paths differ most.
enum { HASHED_BYTES = 64 };

__noinline __u64 hash_text(__u64 from, __u64 length) {
  struct frame_walk* walk = current_walk();
  if (!walk) return 0;
  __u64* words = walk->scratch;
  __builtin_memset(words, 0, HASHED_BYTES);
  copy_text((char*)words, HASHED_BYTES, from, length);
  for (int i = 0; i < HASHED_BYTES / 8; i++) length = mix(length, words[i]);
  return length;
}
