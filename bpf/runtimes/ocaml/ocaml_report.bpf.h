// Reports an OCaml block with a copy of the OCaml stack, however the block was found: at a limit check, in
// the runtime's C code, or by a watchpoint. The layout of OCaml 4.13's runtime is here too.
#pragma once

#include "bpf/runtimes/ocaml/ocaml_events.h"

// Stacks go straight to the ring: a thread's storage cannot hold much over 4 KiB on every kernel.
#define AP_EXTRA_BYTES 4096
#include "bpf/collector/collector.bpf.h"

// Offsets in Caml_state, under the names that runtime/caml/domain_state.tbl gives them.
enum {
  YOUNG_PTR = 8,
  YOUNG_ALLOC_START = 48,
  YOUNG_ALLOC_END = 56,
  IN_MINOR_COLLECTION = 88,
  STACK_HIGH = 144,
  EXTERN_SP = 160,
  TRAPSP = 168,
  TOP_OF_STACK = 200,
  BOTTOM_OF_STACK = 208,
  LAST_RETURN_ADDRESS = 216,
  STAT_MINOR_COLLECTIONS = 320,
};

enum { COLOUR_BITS = 0x300, NO_SCAN_TAG = 251, STRING_TAG = 252, LARGEST_YOUNG_BYTES = 257 * 8 };
enum space { YOUNG, OLD };

// Indices into an image's `words`.
enum {
  PROGRAM_WAS_SENT,
  LARGE_PC,
  LARGE_SP,
  STATE,        // Caml_state, which never changes once it is set.
  WATCH_PROBE,  // The key of a probe in this runtime, for its parameters.
  WATCH_BIAS,
  WATCH_HITS,    // 0 until the watchpoints take over. Then it also counts hits that were of no use.
  WATCHED_HEAP,  // Its start, as last reported.
  CYCLE_BEGAN,
  CYCLE_NANOS,
  WOKE_DAEMON_AT,
  UNMARSHALLING  // The young block that is being filled with unmarshalled ones.
};

static __always_inline __u64 bytes_of(__u64 header) { return (header >> 10) * 8 + 8; }

static __always_inline __u64 address_of(const struct hit* hit, enum ap_ocaml_parameter name) {
  return hit->probe->file[name] + hit->bias;
}

static __always_inline __u64 variable(const struct hit* hit, enum ap_ocaml_parameter name) {
  return read_user_word(address_of(hit, name));
}

static __always_inline bool is_bytecode(const struct hit* hit) {
  return hit->probe->file[AP_OCAML_START_CODE];
}

static __always_inline bool is_in_code(const struct hit* hit, __u64 ip) {
  return ip >= address_of(hit, AP_OCAML_CODE_BEGIN) && ip < address_of(hit, AP_OCAML_CODE_END);
}

// This is not inlined, to keep the array out of callers' frames. The verifier rejects a computed offset into
// `regs`.
static __noinline __u64 register_value(const struct pt_regs* regs, __u64 number) {
  const __u64 by_number[16] = {regs->ax,  regs->cx,  regs->dx,  regs->bx, regs->sp,  regs->bp,
                               regs->si,  regs->di,  regs->r8,  regs->r9, regs->r10, regs->r11,
                               regs->r12, regs->r13, regs->r14, regs->r15};
  barrier_var(number);
  return by_number[number & 15];
}

// ---- Allocations

// One allocating instruction or call, which may make many blocks. Global functions take no pointers within
// structures, hence the plain numbers.
struct origin {
  __u64 state;  // Caml_state
  struct ap_ocaml_stack stack;
  __u32 allocator;
  __u32 space;
  __u32 is_bytecode;
  __u32 stack_was_sent;
};

// Wakes the daemon, which must act on these while the process is still there.
static __always_inline bool send_urgently(const struct hit* hit, enum ap_ocaml_message tag, __u64 start,
                                          __u64 bytes, __u64 text) {
  struct message {
    struct ap_detail head;
    struct ap_ocaml_range range;
  }* message = NULL;
  const __u64 text_bytes = tag == AP_OCAML_PROGRAM ? AP_OCAML_PATH_BYTES : 0;
  if (ring_is_below(hit->caller.globals, FREES_BELOW))
    message = bpf_ringbuf_reserve(&ring, sizeof *message + text_bytes, 0);
  if (!message) return false;
  message->head = (struct ap_detail){.type = tag};
  fill_header(&message->head.header, &hit->caller, (enum ap_event_kind)AP_MESSAGE, hit->probe->allocator);
  message->range = (struct ap_ocaml_range){start, bytes};
  if (text_bytes) bpf_probe_read_user_str(message + 1, text_bytes, (const void*)text);
  submit(hit->caller.globals, message, true);
  return true;
}

// Starts an origin in the runtime's C code. OCaml code saved its position in Caml_state before calling that.
static __always_inline void begin_origin(struct origin* origin, const struct hit* hit, struct ap_heap* heap) {
  if (!heap->words[STATE]) heap->words[STATE] = variable(hit, AP_OCAML_STATE);
  origin->state = heap->words[STATE];
  origin->allocator = hit->probe->allocator;
  origin->is_bytecode = is_bytecode(hit);
  if (!origin->is_bytecode || heap->words[PROGRAM_WAS_SENT]) return;
  const __u64 name = variable(hit, AP_OCAML_EXE_NAME);
  if (!name) return;
  heap->words[PROGRAM_WAS_SENT] = send_urgently(hit, AP_OCAML_PROGRAM, variable(hit, AP_OCAML_START_CODE),
                                                variable(hit, AP_OCAML_CODE_SIZE), name);
}

static __always_inline void take_interpreter_registers(struct origin* origin, const struct hit* hit,
                                                       const struct pt_regs* regs) {
  origin->stack.pc = register_value(regs, hit->probe->file[AP_OCAML_PC_REGISTER]);
  origin->stack.sp = register_value(regs, hit->probe->file[AP_OCAML_SP_REGISTER]);
  origin->stack.in_interpreter = true;
}

// Fills in what the runtime has saved, and how long the stack is.
static __always_inline void locate_stack(struct ap_ocaml_stack* stack, const struct origin* origin) {
  __u64 saved[4] = {}, length = 0;
  if (origin->is_bytecode) {
    bpf_probe_read_user(saved, sizeof saved, (const void*)(origin->state + STACK_HIGH));
    if (!stack->sp) stack->sp = saved[(EXTERN_SP - STACK_HIGH) / 8];
    stack->handler = saved[(TRAPSP - STACK_HIGH) / 8];
    length = saved[0] - stack->sp;
  } else {
    bpf_probe_read_user(saved, sizeof saved, (const void*)(origin->state + TOP_OF_STACK));
    if (!stack->sp) {
      stack->sp = saved[(BOTTOM_OF_STACK - TOP_OF_STACK) / 8];
      stack->pc = saved[(LAST_RETURN_ADDRESS - TOP_OF_STACK) / 8];
    }
    length = stack->sp ? saved[0] - stack->sp : 0;
  }
  stack->is_cut = length > AP_OCAML_STACK_BYTES;
  stack->length = stack->is_cut ? AP_OCAML_STACK_BYTES : length;
}

// A reservation's size must be a constant, and so must `room`.
static __always_inline struct ap_detail* reserve_stack(const struct ap_ocaml_stack* stack, __u64 room) {
  struct ap_detail* record = bpf_ringbuf_reserve(&ring, sizeof *record + sizeof *stack + room, 0);
  if (!record) return NULL;
  struct ap_ocaml_stack* copy = (void*)(record + 1);
  *copy = *stack;
  __u64 length = stack->length;
  barrier_var(length);
  if (length > room || bpf_probe_read_user(copy + 1, length, (const void*)stack->sp)) {
    copy->length = 0;
    copy->is_cut = true;
  }
  return record;
}

static __always_inline struct ap_detail* reserve_detail(struct origin* origin) {
  if (origin->stack_was_sent) return bpf_ringbuf_reserve(&ring, sizeof(struct ap_detail), 0);
  const struct ap_ocaml_stack* stack = &origin->stack;
  if (stack->length <= 512) return reserve_stack(stack, 512);
  if (stack->length <= 2048) return reserve_stack(stack, 2048);
  if (stack->length <= 4096) return reserve_stack(stack, 4096);
  if (stack->length <= 8192) return reserve_stack(stack, 8192);
  return reserve_stack(stack, AP_OCAML_STACK_BYTES);
}

// Reports a block with its stack. `watched_bytes` is how many of its bytes a watchpoint could have hit, or 0
// if the block is yet to be sampled. Without an address, this sends the stack as the message `type`. It is
// all one function because BPF limits the depth of calls and their total stack.
__noinline int report_ocaml_block(struct origin* origin, __u64 address, __u64 size, __u64 type,
                                  __u64 watched_bytes) {
  struct caller caller = {};
  struct ap_block block = {.address = address, .size = size, .interval = watched_bytes};
  if (!origin || !find_caller(&caller)) return 0;
  if (address && !watched_bytes && !sample(caller.process, &block)) return 0;
  if (address && !track_block(caller.process->generation, origin->space, address)) return 0;
  if (!origin->stack_was_sent) locate_stack(&origin->stack, origin);
  // The wait is long enough to outlast the growth of the daemon's tables, which deep recursion fills with
  // stacks.
  enum { WAIT_NANOS = 5000, WAIT_NANOS_PER_BYTE = 60 };
  wait_for_daemon(&caller,
                  WAIT_NANOS + (origin->stack_was_sent ? 0 : WAIT_NANOS_PER_BYTE * origin->stack.length));
  struct ap_detail* record = ring_is_below(caller.globals, ALLOCATIONS_BELOW) ? reserve_detail(origin) : NULL;
  if (!record) {
    count_loss(&caller, AP_LOST_ALLOCATION);
    return 0;
  }
  fill_header(&record->header, &caller, (enum ap_event_kind)(address ? AP_DETAIL : AP_MESSAGE),
              origin->allocator);
  record->header.flags = watched_bytes ? AP_BY_SAMPLER : 0;
  record->header.flags |= guarded_unless_dumpable();
  record->block = block;
  record->type = type;
  record->kept_bytes = 0;
  submit(caller.globals, record, false);
  origin->stack_was_sent = true;
  return 0;
}

// ---- Native allocations

// Returns the address of the count of blocks in the frame descriptor for `return_address`, or 0.
__noinline __u64 find_block_count(__u64 table, __u64 mask, __u64 return_address) {
  enum { ALLOCATES = 2, LONGEST_CLUSTER = 512 };
  for (__u64 step = 0; step < LONGEST_CLUSTER; step++) {
    const __u64 descriptor = read_user_word(table + (((return_address >> 3) + step) & mask) * 8);
    if (!descriptor) break;
    if (read_user_word(descriptor) != return_address) continue;
    const __u64 sizes = read_user_word(descriptor + 8);
    return sizes & ALLOCATES ? descriptor + 12 + (sizes >> 16 & 0xffff) * 2 : 0;
  }
  return 0;
}

static __always_inline __u64 block_count_at(const struct hit* hit, __u64 return_address) {
  return find_block_count(variable(hit, AP_OCAML_DESCRIPTORS), variable(hit, AP_OCAML_DESCRIPTORS_MASK),
                          return_address);
}

static __always_inline __u64 read_user_byte(__u64 address) {
  __u8 byte = 0;
  bpf_probe_read_user(&byte, 1, (const void*)address);
  return byte;
}

static __always_inline __u64 native_block_bytes(__u64 count_address, __u64 block) {
  return (read_user_byte(count_address + 1 + block) + 2) * 8;
}
