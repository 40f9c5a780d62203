// Keeps the files that each thread is loading, so that what `require` and `load` allocate gets a frame that
// names the file. Ruby's own frame for such a call names only the method.
#pragma once

#include "bpf/runtimes/ruby/ruby_values.bpf.h"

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
  char text[420];    // The request, and then the path. The size is what is left of a thread's storage.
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

static __always_inline bool is_load_under_way(const struct ruby_load* load, const struct frame_walk* walk) {
  return load->sp >= walk->sp && read_user_word(load->sp) == load->return_address &&
         load->resumptions == walk->interpreter.resumptions &&
         load->generation == walk->message.head.header.generation;
}

// Returns the number of the load that this frame is making, or -1.
__noinline int find_ruby_load(__u64 frame, __u64 method) {
  const struct ruby_loads* thread = loads_of_thread(0);
  if (!thread) return -1;
  __u64 found = 0;
  // No two loads have the same frame.
  for (__u64 i = 0; i < MAX_RUBY_LOADS && !found; i++) {
    if (thread->loads[i].frame == frame) found = i + 1;
  }
  if (!found--) return -1;
  const struct frame_walk* walk = current_walk();
  barrier_var(found);
  const struct ruby_load* load = &thread->loads[found & (MAX_RUBY_LOADS - 1)];
  return walk && load->method == method && is_load_under_way(load, walk) ? (int)found : -1;
}

// Returns the key of the load's frame, or 0 if the ring is full.
__noinline __u64 announce_ruby_load(__u32 number) {
  const struct ruby_loads* thread = loads_of_thread(0);
  struct frame_walk* walk = current_walk();
  if (!thread || !walk) return 0;
  const struct ruby_load* load = &thread->loads[number & (MAX_RUBY_LOADS - 1)];
  const __u64 key = mix(mix(walk->salt, load->serial), load->is_found);
  if (was_announced(key)) return key;
  bpf_probe_read_kernel(walk->message.text.file, sizeof load->text, load->text);
  walk->message.text.file_length = load->length;
  ruby_text_of(walk)->request = load->request;
  return announce(load->is_found ? AP_RUBY_LOAD : AP_RUBY_SEARCH, key) == WALK_ON ? key : 0;
}

static __always_inline __u64 method_of_frame(const struct frame_walk* walk, __u64 frame) {
  return read_user_word(env_data_at(read_user_word(frame + walk->layout.at.rb_control_frame_t.ep)));
}

static __always_inline __u64 innermost_frame(const struct frame_walk* walk) {
  return read_user_word(ruby_context(walk) + walk->layout.at.rb_execution_context_t.cfp);
}

// A relative request means something else in each file that makes it.
static __always_inline __u64 hash_of_calling_file(const struct frame_walk* walk, __u64 frame) {
  enum { PATHOBJ_REALPATH = 1 };
  const struct ap_ruby_offsets* at = &walk->layout.at;
  const __u64 iseq = read_user_word(frame + at->rb_control_frame_t.size + at->rb_control_frame_t.iseq);
  const __u64 body = read_user_word(iseq + at->rb_iseq_t.body);
  const __u64 pathobj = read_user_word(body + at->rb_iseq_constant_body.location_pathobj);
  const struct ruby_text path = ruby_string(walk, ruby_element(pathobj, PATHOBJ_REALPATH));
  return hash_text(path.address, path.length);
}

static __always_inline struct ruby_load* load_at(struct ruby_loads* thread, __u64 number) {
  barrier_var(number);
  return &thread->loads[number & (MAX_RUBY_LOADS - 1)];
}

// Forgets loads from frames that are as deep as this or deeper, and returns the number of a free place.
__noinline __u64 make_room_for_load(__u64 frame) {
  struct ruby_loads* thread = loads_of_thread(0);
  if (!thread) return 0;
  __u64 free = MAX_RUBY_LOADS - 1;
#pragma unroll
  for (int i = MAX_RUBY_LOADS - 1; i >= 0; i--) {
    struct ruby_load* load = load_at(thread, i);
    if (load->frame > frame) continue;
    load->frame = 0;
    free = i;
  }
  return free;
}

// Call this after begin_walk(), at the entry of a function that loads.
__noinline int begin_load(__u32 generation, __u32 role, __u64 request) {
  struct ruby_loads* thread = loads_of_thread(BPF_LOCAL_STORAGE_GET_F_CREATE);
  const struct frame_walk* walk = current_walk();
  if (!thread || !walk) return 0;
  const __u64 frame = innermost_frame(walk), method = method_of_frame(walk, frame);
  const int earlier = find_ruby_load(frame, method);
  if (role == AP_RUBY_REQUIRE && earlier >= 0 && load_at(thread, earlier)->is_relative)
    return load_at(thread, earlier)->is_relative = false;

  struct ruby_load* load = load_at(thread, make_room_for_load(frame));
  const struct ruby_text text = ruby_string(walk, request);
  load->frame = frame;
  load->method = method;
  load->sp = walk->sp;
  load->return_address = read_user_word(walk->sp);
  load->serial = mix(bpf_ktime_get_ns(), frame);
  load->generation = generation;
  load->resumptions = walk->interpreter.resumptions;
  load->is_found = false;
  load->is_relative = role == AP_RUBY_REQUIRE_RELATIVE;
  load->length = copy_text(load->text, sizeof load->text, text.address, text.length);
  load->request = hash_text(text.address, text.length) + role;
  if (role == AP_RUBY_REQUIRE_RELATIVE) load->request += hash_of_calling_file(walk, frame);
  return 0;
}

// Call this after begin_walk(). An extension is opened from a frame of its own.
__noinline int note_found_file(__u32 is_extension, __u64 path) {
  struct ruby_loads* thread = loads_of_thread(0);
  const struct frame_walk* walk = current_walk();
  if (!thread || !walk) return 0;
  const __u64 frame = innermost_frame(walk) + (is_extension ? walk->layout.at.rb_control_frame_t.size : 0);
  const int number = find_ruby_load(frame, method_of_frame(walk, frame));
  struct ruby_load* load = load_at(thread, number);
  if (number < 0 || load->is_found) return 0;
  if (is_extension) {
    const long bytes = bpf_probe_read_user_str(load->text, sizeof load->text, (const void*)path);
    load->length = bytes > 0 ? bytes - 1 : 0;
  } else {
    const struct ruby_text text = ruby_string(walk, path);
    load->length = copy_text(load->text, sizeof load->text, text.address, text.length);
  }
  load->is_found = true;
  // The path is announced at once, since it also names what the search for it allocated.
  return announce_ruby_load(number) != 0;
}
