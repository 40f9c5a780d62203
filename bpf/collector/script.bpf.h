// What the walkers of interpreters' frames share. Their state is in a map rather than on the stack, which is
// small, and where the verifier would follow every value.
#pragma once

#include "bpf/collector/script_events.h"
#include "bpf/core/guarded.bpf.h"
#include "bpf/core/shared.bpf.h"

struct script_walk {
  struct ap_interpreter interpreter;
  __u64 salt;  // Part of every key.
  __u64 sp;
  __u64 next;   // The frame to read.
  __u64 limit;  // Ruby: where frames end. Python: the state of the loop that runs the next frame.
  __u64 count;
  __u64 making, loop_call;  // Ruby: of the innermost frame.
  __u64 file, file_hash;    // Of the last frame.
  __u64 is_paused;
  __u64 window, window_end;  // Python: the part of its stack that `message.text.file` holds.
  __u64 frame[9];
  __u64 words[20];
  __u64 peek[12];

  struct {
    struct ap_detail head;
    struct ap_script_stack stack;
    struct ap_script_frame frames[AP_MAX_SCRIPT_FRAMES];
  } record;
  struct {
    struct ap_detail head;
    struct ap_script_text text;
  } message;
};

// Newer kernels refuse to make a larger value for a thread from within a program.
enum { LARGEST_THREAD_VALUE = 8000 };
_Static_assert(sizeof(struct script_walk) <= LARGEST_THREAD_VALUE, "");

// By thread, since these programs can be preempted.
THREAD_STORAGE(struct script_walk, script_walks);

// Keys that the daemon has been told of. One that is pushed out is told again.
enum { TOLD_KEYS = 1 << 15 };
struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, TOLD_KEYS);
  __type(key, __u32);
  __type(value, __u64);
} told_keys SEC(".maps");

static __always_inline struct script_walk* current_walk(void) {
  return bpf_task_storage_get(&script_walks, bpf_get_current_task_btf(), NULL,
                              BPF_LOCAL_STORAGE_GET_F_CREATE);
}

static __always_inline __u64 mix(__u64 hash, __u64 word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
}

// For a loop's callback. The compiler knows that a global function gives 0 or 1, but the verifier does not.
static __always_inline long as_verdict(long is_over) {
  barrier_var(is_over);
  return is_over & 1;
}

static __always_inline bool read_user(void* to, __u32 bytes, __u64 from) {
  return !bpf_probe_read_user(to, bytes, (const void*)from);
}

static __always_inline __u64 place_of(const struct script_walk* walk, int place) {
  return walk->interpreter.bias + walk->interpreter.places[place];
}

static __always_inline struct script_walk* begin_walk(const struct caller* caller, __u64 sp) {
  const struct ap_process* process = caller->process;
  struct script_walk* walk = current_walk();
  if (!walk) return NULL;
  walk->interpreter = process->interpreter;
  fill_header(&walk->message.head.header, caller, (enum ap_event_kind)AP_MESSAGE,
              walk->interpreter.allocator);
  walk->record.stack = (struct ap_script_stack){walk->message.head.header.time >> AP_ERA_SHIFT,
                                                walk->interpreter.kind, 0, AP_SCRIPT_STACK_MARK};
  walk->record.head.type = 0;
  walk->salt = mix(0, (__u64)process->generation << 32 | walk->record.stack.era);
  walk->sp = sp;
  walk->is_paused = is_allocator_paused(process, process->interpreter.allocator);
  walk->count = walk->file = walk->window_end = 0;
  return walk;
}

// False if there is no room for it.
static __always_inline bool push_frame(struct script_walk* walk, __u64 key, __u32 position, __u32 loop) {
  __u64 count = walk->count;
  barrier_var(count);
  if (count >= AP_MAX_SCRIPT_FRAMES) return false;
  walk->record.frames[count] = (struct ap_script_frame){key, position, loop};
  walk->count = count + 1;
  return true;
}

static __always_inline __u64* told_slot(__u64 key) {
  const __u32 index = key >> 49;
  return bpf_map_lookup_elem(&told_keys, &index);
}

static __always_inline bool was_told(__u64 key) {
  const __u64* slot = told_slot(key);
  return slot && *slot == key;
}

static __always_inline int note_told(__u64 key) {
  __u64* slot = told_slot(key);
  if (slot) *slot = key;
  return 1;
}

// These records never wake the daemon: an allocation's own record, or the next, sees to that.
static __always_inline bool send_script_record(const struct ap_globals* all, void* record, __u64 bytes) {
  return ring_is_below(all, ALLOCATIONS_BELOW) && !bpf_ringbuf_output(&ring, record, bytes, BPF_RB_NO_WAKEUP);
}

// Sends the walk's message, and clears its lengths. Returns 0 if the ring is full.
__noinline int send_script_text(__u32 tag, __u64 key) {
  struct script_walk* walk = current_walk();
  const struct ap_globals* all = get_globals();
  if (!walk || !all) return 0;
  struct ap_script_text* text = &walk->message.text;
  walk->message.head.type = tag;
  text->key = key;
  text->era = walk->record.stack.era;
  __u64 length = text->file_length;
  barrier_var(length);
  if (length > AP_SCRIPT_FILE_BYTES) length = AP_SCRIPT_FILE_BYTES;
  const bool sent =
      send_script_record(all, &walk->message, sizeof walk->message - AP_SCRIPT_FILE_BYTES + length);
  text->name_length = text->file_length = 0;
  return sent;
}

// Sends the frames, with `record.head.block` as the caller has set it.
static __always_inline bool send_script_stack(const struct caller* caller, struct script_walk* walk,
                                              __u8 allocator, __u16 flags) {
  fill_header(&walk->record.head.header, caller, (enum ap_event_kind)AP_DETAIL, allocator);
  walk->record.head.header.flags = flags;
  __u64 count = walk->count;
  barrier_var(count);
  if (count > AP_MAX_SCRIPT_FRAMES) count = AP_MAX_SCRIPT_FRAMES;
  const __u64 bytes =
      sizeof walk->record - sizeof walk->record.frames + count * sizeof walk->record.frames[0];
  if (flags & AP_STACK_FOLLOWS) return send_script_record(caller->globals, &walk->record, bytes);
  walk->record.head.header.flags |= guarded_unless_dumpable();
  struct ap_globals* all = caller->globals;
  const bool wake = all->daemon_asleep && !ring_is_below(all, WAKE_ABOVE);
  if (wake) all->daemon_asleep = false;
  return ring_is_below(all, ALLOCATIONS_BELOW) &&
         !bpf_ringbuf_output(&ring, &walk->record, bytes, wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

// Of a text that is too long, the end is kept. Returns the bytes copied. `room` is a constant.
static __always_inline __u64 copy_text(char* to, __u64 room, __u64 from, __u64 length) {
  if (length > room) {
    from += length - room;
    length = room;
  }
  barrier_var(length);
  return length <= room && !bpf_probe_read_user(to, length, (const void*)from) ? length : 0;
}

// Hashes the length and the last 64 bytes.
__noinline __u64 hash_text(__u64 from, __u64 length) {
  struct script_walk* walk = current_walk();
  if (!walk) return 0;
  __u64* words = walk->peek;
  __builtin_memset(words, 0, 64);
  copy_text((char*)words, 64, from, length);
  for (int i = 0; i < 8; i++) length = mix(length, words[i]);
  return length;
}
