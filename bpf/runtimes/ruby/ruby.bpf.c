// Probes in Ruby 3.1: objects, their deaths and moves, pauses, and the loading of files.
#include "bpf/collector/script_collector.bpf.h"

#include "bpf/runtimes/ruby/ruby_bodies.bpf.h"

enum { SLOT_BYTES = 40, HEAP_PAGE_BYTES = 16384, YOUNG = 0, OLD = 1 };
enum { WORD_SWEEPS = WORD_PAUSE_START + 1 };

__noinline __u64 register_value(struct pt_regs* regs, __u64 number) {
  const __u64 values[16] = {regs->ax,  regs->cx,  regs->dx,  regs->bx, regs->sp,  regs->bp,
                            regs->si,  regs->di,  regs->r8,  regs->r9, regs->r10, regs->r11,
                            regs->r12, regs->r13, regs->r14, regs->r15};
  return values[number & 15];
}

// A class keeps its name among its instance variables.
__noinline __u64 class_name(__u64 class, __u64 name_id) {
  enum { MOST_TRIED = 16, TABLE_BOUNDS = 32, ENTRY_BYTES = 24 };
  __u64 table[3], entry[3];  // First, end, entries; hash, key, value.
  if (!read_user(table, sizeof table, read_user_word(read_user_word(class + 24) + 8) + TABLE_BOUNDS))
    return 0;
  for (__u64 i = 0; i < MOST_TRIED && table[0] + i < table[1]; i++) {
    read_user(entry, sizeof entry, table[2] + (table[0] + i) * ENTRY_BYTES);
    if (entry[1] == name_id && entry[0] != ~0ULL) return entry[2];
  }
  return 0;
}

// After the walk, which has made the salt.
__noinline __u64 type_word(__u64 class, __u64 flags) {
  enum { T_CLASS = 2, T_IMEMO = 0x1a, IS_SINGLETON = 0x1000 };
  const struct script_walk* walk = current_walk();
  const __u64 type = flags & AP_RUBY_TYPE_MASK;
  if (!walk || !class || type == T_CLASS || type >= T_IMEMO) return flags & AP_RUBY_FLAGS_MASK;
  const __u64 key = mix(walk->salt, class << 8 | 0xfe) | AP_RUBY_FIRST_CLASS_KEY;
  if (was_told(key)) return key;
  for (int i = 0; i < 8 && (read_user_word(class) & (IS_SINGLETON | AP_RUBY_TYPE_MASK)) != T_CLASS; i++)
    class = read_user_word(class + 16);
  // One that has no name is asked again next time: it may get one.
  if (!copy_ruby_string(class_name(class, read_user_word(place_of(walk, AP_RUBY_CLASS_PATH_ID))), false))
    return AP_RUBY_ANONYMOUS | type;
  if (send_script_text(AP_RUBY_CLASS, key)) note_told(key);
  return key;
}

// Global, which keeps the walk's locals off the stack that a sweep needs.
__noinline __u64 describe_object(__u32 making, __u64 class, __u64 flags) {
  struct script_walk* walk = current_walk();
  if (!walk) return 0;
  walk_ruby_frames(walk, making);
  return type_word(class, flags);
}

static __always_inline void on_slot(struct hit* hit) {
  const struct ap_collector_probe* probe = hit->probe;
  struct pt_regs* regs = hit->regs;
  struct ap_block block = {.address = register_value(regs, probe->own[AP_SLOT_REGISTER]), .size = SLOT_BYTES};
  if (!block.address || !sample(hit->caller.process, &block)) return;

  __u64 flags = probe->own[AP_SLOT_FLAGS], class = 0, maker = probe->address;
  if (probe->role == AP_RUBY_FILLED_SLOT) {
    flags = read_user_word(block.address);
    class = read_user_word(block.address + 8);
    maker = read_user_word(regs->sp + probe->own[AP_SLOT_RETURN_OFFSET]) - hit->bias;
  } else {
    if (!(flags & AP_CONSTANT_FLAGS)) flags = register_value(regs, flags);
    class = register_value(regs, probe->own[AP_SLOT_CLASS_REGISTER]);
  }
  struct script_walk* walk = begin_walk(&hit->caller, regs->sp);
  if (!walk) return count_loss(&hit->caller, AP_LOST_THREAD_TABLE);
  if (!track_block(hit->generation, YOUNG, block.address)) return;
  walk->record.head.type = flags & AP_RUBY_FLAGS_MASK;
  if (is_the_interpreter(hit, AP_RUBY)) {
    const bool is_literal = maker - probe->file[AP_RUBY_LITERAL_START] < probe->file[AP_RUBY_LITERAL_SIZE];
    const __u32 making = is_literal ? AP_RUBY_LITERAL : flags & AP_RUBY_TYPE_MASK;
    walk->record.head.type = describe_object(making, class, flags);
  }
  report_script_block(hit, walk, &block);
}

// To 0 if it has gone.
__noinline int move_block(__u32 generation, __u64 from, __u64 to) {
  if (!(untrack_block(generation, YOUNG, from) | untrack_block(generation, OLD, from))) return 0;
  note_fate(generation, from, to && track_block(generation, YOUNG, to) ? to : 0);
  return flush_fates(generation);
}

static __always_inline void on_body(struct hit* hit) {
  enum { HEADER_BYTES = 16 };
  const __u64 owner = hit->regs->di, bytes = hit->regs->si;
  struct ap_block block = {.size = bytes - HEADER_BYTES};
  block.address = name_of_body(owner, block.size / 8);
  if (!block.size) return;
  // An earlier body of the same size would pass for the new one.
  move_block(hit->generation, block.address, 0);
  if (!scratch_heap_accepts(hit->bias + hit->probe->own[0], owner, bytes) ||
      !sample(hit->caller.process, &block))
    return;
  struct script_walk* walk = begin_walk(&hit->caller, hit->regs->sp);
  if (!walk) return count_loss(&hit->caller, AP_LOST_THREAD_TABLE);
  if (!track_block(hit->generation, YOUNG, block.address)) return;
  if (is_the_interpreter(hit, AP_RUBY)) describe_object(AP_RUBY_MALLOC, 0, 0);
  walk->record.head.type = read_user_word(owner) & AP_RUBY_TYPE_MASK;
  report_script_block(hit, walk, &block);
}

// Marks are final when a sweep begins. The sweep's words keep those of the last 64 slots that were asked for.
__noinline __u64 judge_block(struct sweep* sweep, __u64 address) {
  enum { PAGE_MARKS = 0x78, PAGE_UNCOLLECTIBLE = 0xb0, GROUP = 0, MARKS, UNCOLLECTIBLE };
  if (!sweep) return address;
  const __u64 start = without_tag(address) & ~(HEAP_PAGE_BYTES - 1ULL);
  const __u64 slot = address % HEAP_PAGE_BYTES / SLOT_BYTES, body_words = address >> AP_TAG_SHIFT;
  if (sweep->words[GROUP] != start + slot / 64) {
    const __u64 words = read_user_word(start) + slot / 64 * 8;
    sweep->words[GROUP] = start + slot / 64;
    sweep->words[MARKS] = read_user_word(words + PAGE_MARKS);
    sweep->words[UNCOLLECTIBLE] = read_user_word(words + PAGE_UNCOLLECTIBLE);
  }
  if (!(sweep->words[MARKS] >> slot % 64 & 1)) return 0;
  if (body_words && words_of_body(without_tag(address)) != body_words) return 0;
  // Minor collections cannot free it from now on, so they need not look.
  if (sweep->space == YOUNG && sweep->words[UNCOLLECTIBLE] >> slot % 64 & 1 &&
      try_to_track(sweep->generation, OLD, address)) {
    untrack_block(sweep->generation, YOUNG, address);
  }
  return address;
}

static __always_inline void on_sweep(struct hit* hit, struct ap_heap* heap) {
  enum { IS_MINOR = 1 << 9 };
  heap->words[WORD_SWEEPS]++;
  if (!(read_user_word(hit->regs->di + RUBY_OBJSPACE_FLAGS) & IS_MINOR)) sweep_space(hit, OLD);
  sweep_space(hit, YOUNG);
}

static __always_inline void move_object(__u32 generation, __u64 from, __u64 to) {
  move_block(generation, from, to);
  const __u64 words = words_of_body(from);
  if (words) move_block(generation, name_of_body(from, words), name_of_body(to, words));
}

static __always_inline __u64 method_of_frame(__u64 frame) {
  return read_user_word(read_user_word(frame + CFP_EP * 8ULL) - 16);
}

// A relative request means something else in each file that makes it.
static __always_inline __u64 hash_of_calling_file(__u64 frame) {
  const __u64 body = read_user_word(read_user_word(frame + RUBY_FRAME_BYTES + CFP_ISEQ * 8ULL) + 16);
  const struct ruby_text path = ruby_string(ruby_element(read_user_word(body + BODY_PATH * 8ULL), 1));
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

// After begin_walk(), at a function's entry.
__noinline int begin_load(__u32 generation, __u32 role, __u64 request) {
  struct ruby_loads* thread = loads_of_thread(BPF_LOCAL_STORAGE_GET_F_CREATE);
  const struct script_walk* walk = current_walk();
  if (!thread || !walk) return 0;
  const __u64 frame = read_user_word(ruby_context(walk) + RUBY_CONTEXT_FRAME),
              method = method_of_frame(frame);
  const int earlier = find_ruby_load(frame, method);
  if (role == AP_RUBY_REQUIRE && earlier >= 0 && load_at(thread, earlier)->is_relative)
    return load_at(thread, earlier)->is_relative = false;

  struct ruby_load* load = load_at(thread, make_room_for_load(frame));
  const struct ruby_text text = ruby_string(request);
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
  if (role == AP_RUBY_REQUIRE_RELATIVE) load->request += hash_of_calling_file(frame);
  return 0;
}

// After begin_walk(). An extension is opened from a frame of its own.
__noinline int note_found_file(__u32 is_extension, __u64 path) {
  struct ruby_loads* thread = loads_of_thread(0);
  const struct script_walk* walk = current_walk();
  if (!thread || !walk) return 0;
  const __u64 frame =
      read_user_word(ruby_context(walk) + RUBY_CONTEXT_FRAME) + (is_extension ? RUBY_FRAME_BYTES : 0);
  const int number = find_ruby_load(frame, method_of_frame(frame));
  struct ruby_load* load = load_at(thread, number);
  if (number < 0 || load->is_found) return 0;
  if (is_extension) {
    const long bytes = bpf_probe_read_user_str(load->text, sizeof load->text, (const void*)path);
    load->length = bytes > 0 ? bytes - 1 : 0;
  } else {
    const struct ruby_text text = ruby_string(path);
    load->length = copy_text(load->text, sizeof load->text, text.address, text.length);
  }
  load->is_found = true;
  // At once, since it also names what the search allocated.
  return tell_ruby_load(number) != 0;
}

static __always_inline void on_load_step(struct hit* hit, __u32 role) {
  const struct pt_regs* regs = hit->regs;
  if (!is_the_interpreter(hit, AP_RUBY) || !begin_walk(&hit->caller, regs->sp)) return;
  __u64 first = regs->di, second = regs->si;
  barrier_var(first);
  barrier_var(second);
  if (role == AP_RUBY_REQUIRE) {
    begin_load(hit->generation, role, first);
  } else if (role == AP_RUBY_REQUIRE_RELATIVE) {
    begin_load(hit->generation, role, second);
  } else if (role == AP_RUBY_KERNEL_LOAD) {
    begin_load(hit->generation, role, (int)first > 0 ? read_user_word(second) : 0);
  } else {
    note_found_file(role == AP_RUBY_FOUND_EXTENSION, first);
  }
}

static __always_inline bool on_hit(struct hit* hit) {
  note_interpreter(hit, AP_RUBY);
  const __u32 role = hit->probe->role;
  if (role == AP_RUBY_TAKE_SLOT || role == AP_RUBY_FILLED_SLOT) {
    on_slot(hit);
    return false;
  }
  if (role == AP_RUBY_TAKE_BODY) {
    on_body(hit);
    return false;
  }
  struct ap_heap* heap = heap_of(hit);
  if (!heap) return false;
  if (role == AP_RUBY_ENTER_COLLECTOR) {
    start_pause(heap);
  } else if (role == AP_RUBY_LEAVE_COLLECTOR) {
    end_pause(hit, heap, heap->words[WORD_SWEEPS]);
    heap->words[WORD_SWEEPS] = 0;
  } else if (role == AP_RUBY_SWEEP) {
    on_sweep(hit, heap);
  } else if (role == AP_RUBY_MOVE) {
    move_object(hit->generation, hit->regs->si, hit->regs->dx);
  } else {
    on_load_step(hit, role);
  }
  return false;
}
