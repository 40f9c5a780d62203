// Probes in Ruby: new objects and their small bodies, their deaths and moves, pauses, and the loading of
// files.
#include "bpf/runtimes/ruby/ruby_bodies.bpf.h"
#include "bpf/runtimes/ruby/ruby_frames.bpf.h"

#include "bpf/collector/interpreter.bpf.h"

enum { SLOT_BYTES = 40, HEAP_PAGE_BYTES = 16384 };  // sizeof(RVALUE) and HEAP_PAGE_ALIGN
enum space { YOUNG, OLD };
enum { WORD_SWEEPS = WORD_PAUSE_START + 1 };

__noinline __u64 register_value(struct pt_regs* regs, __u64 number) {
  const __u64 values[16] = {regs->ax,  regs->cx,  regs->dx,  regs->bx, regs->sp,  regs->bp,
                            regs->si,  regs->di,  regs->r8,  regs->r9, regs->r10, regs->r11,
                            regs->r12, regs->r13, regs->r14, regs->r15};
  return values[number & 15];
}

// A class keeps its name among its instance variables, where it is one of the first.
__noinline __u64 class_name(__u64 class) {
  enum { MOST_TRIED = 16 };
  const struct frame_walk* walk = current_walk();
  if (!walk) return 0;
  const struct ap_ruby_offsets* at = &walk->layout.at;
  const __u64 classpath = read_user_word(relocated(walk, walk->layout.classpath));
  const __u64 iv_tbl = read_user_word(read_user_word(class + at->RClass.ptr) + at->rb_classext_t.iv_tbl);
  struct {
    __u64 entries_start, entries_bound, entries;
  } table;
  struct {
    __u64 hash, key, record;  // A hash of -1 marks a deleted entry.
  } entry;
  if (!read_user(&table, sizeof table, iv_tbl + at->st_table.entries_start)) return 0;
  for (__u64 i = 0; i < MOST_TRIED && table.entries_start + i < table.entries_bound; i++) {
    read_user(&entry, sizeof entry, table.entries + (table.entries_start + i) * sizeof entry);
    if (entry.key == classpath && entry.hash != ~0ULL) return entry.record;
  }
  return 0;
}

// Call this after the walk, which has made the salt.
__noinline __u64 type_word(__u64 class, __u64 flags) {
  // Only singleton classes and included modules are passed on the way to the real class, and those are few.
  enum { FL_SINGLETON = 0x1000, MOST_PASSED = 8 };
  const struct frame_walk* walk = current_walk();
  const __u64 type = flags & AP_RUBY_TYPE_MASK;
  if (!walk || !class || type == T_CLASS || type >= T_IMEMO) return flags & AP_RUBY_FLAGS_MASK;
  const __u64 key = mix(walk->salt, class << 8 | 0xfe) | AP_RUBY_FIRST_CLASS_KEY;
  if (was_announced(key)) return key;
  for (int i = 0; i < MOST_PASSED && (read_user_word(class) & (FL_SINGLETON | AP_RUBY_TYPE_MASK)) != T_CLASS;
       i++)
    class = read_user_word(class + walk->layout.at.RClass.super);
  // A class without a name is not announced, since it may get one later.
  if (!copy_ruby_string(class_name(class), false)) return AP_RUBY_ANONYMOUS | type;
  announce(AP_RUBY_CLASS, key);
  return key;
}

// This function is global, which keeps the walk's locals off the stack that a sweep needs.
__noinline __u64 describe_object(__u32 making, __u64 class, __u64 flags) {
  struct frame_walk* walk = current_walk();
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
  struct frame_walk* walk = begin_walk(&hit->caller, regs->sp);
  if (!walk) return count_loss(&hit->caller, AP_LOST_THREAD_TABLE);
  if (!track_block(hit->generation, YOUNG, block.address)) return;
  walk->record.head.type = flags & AP_RUBY_FLAGS_MASK;
  if (is_the_interpreter(hit)) {
    const bool is_literal = maker - probe->file[AP_RUBY_LITERAL_START] < probe->file[AP_RUBY_LITERAL_SIZE];
    const __u32 making = is_literal ? AP_RUBY_LITERAL : flags & AP_RUBY_TYPE_MASK;
    walk->record.head.type = describe_object(making, class, flags);
  }
  report_walked_block(hit, walk, &block);
}

// `to` is 0 for a block that has gone.
__noinline int move_block(__u32 generation, __u64 from, __u64 to) {
  if (!(untrack_block(generation, YOUNG, from) | untrack_block(generation, OLD, from))) return 0;
  queue_update(generation, from, to && track_block(generation, YOUNG, to) ? to : 0);
  return flush_updates(generation);
}

static __always_inline void on_body(struct hit* hit) {
  enum { HEADER_BYTES = 16 };  // sizeof(struct transient_alloc_header)
  const __u64 owner = hit->regs->di, bytes = hit->regs->si;
  struct ap_block block = {.size = bytes - HEADER_BYTES};
  block.address = name_of_body(owner, block.size / 8);
  if (!block.size) return;
  // An earlier body of the same size would pass for the new one.
  move_block(hit->generation, block.address, 0);
  if (!transient_heap_accepts(hit->bias + hit->probe->own[0], owner, bytes) ||
      !sample(hit->caller.process, &block))
    return;
  struct frame_walk* walk = begin_walk(&hit->caller, hit->regs->sp);
  if (!walk) return count_loss(&hit->caller, AP_LOST_THREAD_TABLE);
  if (!track_block(hit->generation, YOUNG, block.address)) return;
  if (is_the_interpreter(hit)) describe_object(AP_RUBY_MALLOC, 0, 0);
  walk->record.head.type = read_user_word(owner) & AP_RUBY_TYPE_MASK;
  report_walked_block(hit, walk, &block);
}

// A sweep's words hold two offsets in a heap_page, and the bits of the last 64 slots that were asked about.
enum { MARK_BITS_AT, UNCOLLECTIBLE_BITS_AT, GROUP, MARKS, UNCOLLECTIBLE };

// Marks are final when a sweep begins.
__noinline __u64 surviving_address(struct sweep* sweep, __u64 address) {
  if (!sweep) return address;
  const __u64 start = without_tag(address) & ~(HEAP_PAGE_BYTES - 1ULL);
  const __u64 slot = address % HEAP_PAGE_BYTES / SLOT_BYTES, body_words = address >> AP_TAG_SHIFT;
  if (sweep->words[GROUP] != start + slot / 64) {
    const __u64 words = read_user_word(start) + slot / 64 * 8;
    sweep->words[GROUP] = start + slot / 64;
    sweep->words[MARKS] = read_user_word(words + sweep->words[MARK_BITS_AT]);
    sweep->words[UNCOLLECTIBLE] = read_user_word(words + sweep->words[UNCOLLECTIBLE_BITS_AT]);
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

static __always_inline void sweep_slots(const struct hit* hit, const struct ap_ruby_offsets* at,
                                        enum space space) {
  struct sweep sweep = {.space = space, .words = {at->heap_page.mark_bits, at->heap_page.uncollectible_bits}};
  sweep_tracked(hit, &sweep);
}

static __always_inline void on_sweep(struct hit* hit, struct ap_heap* heap) {
  enum { DURING_MINOR_GC = 1 << 9 };
  const struct ap_ruby_layout* layout = find_layout(hit->probe->layout);
  if (!layout) return;
  heap->words[WORD_SWEEPS]++;
  if (!(read_user_word(hit->regs->di + layout->at.rb_objspace_t.flags) & DURING_MINOR_GC))
    sweep_slots(hit, &layout->at, OLD);
  sweep_slots(hit, &layout->at, YOUNG);
}

static __always_inline void move_object(__u32 generation, __u64 from, __u64 to) {
  move_block(generation, from, to);
  const __u64 words = words_of_body(from);
  if (words) move_block(generation, name_of_body(from, words), name_of_body(to, words));
}

static __always_inline void on_load_step(struct hit* hit, __u32 role) {
  const struct pt_regs* regs = hit->regs;
  if (!is_the_interpreter(hit) || !begin_walk(&hit->caller, regs->sp)) return;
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

static __always_inline void walk_for_malloc(struct frame_walk* walk, const struct walk_request* request) {
  (void)request;
  walk_ruby_frames(walk, AP_RUBY_MALLOC);
}

static __always_inline void on_release(const struct caller* caller, __u64 address) {
  (void)caller;
  (void)address;
}

static __always_inline bool on_hit(struct hit* hit) {
  note_interpreter(hit);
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
