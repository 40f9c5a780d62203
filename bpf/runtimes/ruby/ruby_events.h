// What the kernel programs for Ruby and the daemon both read: the probes' roles and parameters, the contents
// of messages, and the layout of one build.
#pragma once

#include "bpf/collector/interpreter_events.h"

enum ap_ruby_role {
  AP_RUBY_TAKE_SLOT = 1,  // The slot is about to be filled, unless it is null.
  AP_RUBY_FILLED_SLOT,
  AP_RUBY_ENTER_COLLECTOR,
  AP_RUBY_LEAVE_COLLECTOR,
  AP_RUBY_SWEEP,
  AP_RUBY_MOVE,
  AP_RUBY_REQUIRE,
  AP_RUBY_REQUIRE_RELATIVE,
  AP_RUBY_KERNEL_LOAD,
  AP_RUBY_FOUND_SCRIPT,
  AP_RUBY_FOUND_EXTENSION,
  AP_RUBY_TAKE_BODY,  // Its parameter is the address of the transient heap.
};

// A file's parameters give the bounds of rb_ec_wb_protected_newobj_of, through which only literals are made.
enum ap_ruby_file_parameter { AP_RUBY_LITERAL_START, AP_RUBY_LITERAL_SIZE };

// The parameters of the two slot roles. Registers are given by their number in the instruction set.
enum ap_ruby_slot_parameter {
  AP_SLOT_REGISTER,
  AP_SLOT_CLASS_REGISTER,
  AP_SLOT_FLAGS,          // A register, or AP_CONSTANT_FLAGS and the flags themselves.
  AP_SLOT_RETURN_OFFSET,  // For AP_RUBY_FILLED_SLOT: from the stack pointer to the return address.
};
#define AP_CONSTANT_FLAGS (1ULL << 32)

// An object's type word is the key of its class or, below the first such key, the low bits of its flags.
enum { AP_RUBY_FLAGS_MASK = 0xf01f, AP_RUBY_ANONYMOUS = 0x10000, AP_RUBY_FIRST_CLASS_KEY = 0x20000 };

// The tags of ap_key_text records.
enum ap_ruby_tag {
  AP_RUBY_LINE = 1,  // Gives a name, a file, a line and a position.
  AP_RUBY_C_METHOD,  // Gives a name.
  AP_RUBY_CLASS,     // Gives a name.
  AP_RUBY_SEARCH,    // Gives a request, and the file as the program spelt it.
  AP_RUBY_LOAD,      // Gives a request, and the file as it was found.
};

// What the innermost frame is allocating: an object's type (T_MASK of its flags), or one of the other three.
enum { AP_RUBY_TYPE_MASK = 31, AP_RUBY_LITERAL = 32, AP_RUBY_MALLOC = 64, AP_RUBY_CALLER = 128 };

enum { AP_RUBY_LONGEST_INSTRUCTION = 4 };  // In words.

// What the daemon needs to choose between the lines on either side of the program counter.
struct ap_ruby_position {
  __u32 index;  // Of the program counter in the code.
  __u32 making;
  __u64 line_before;
  __u64 loop_call;  // Where the call that the interpreter's loop is making returns to.
  __u64 code[AP_RUBY_LONGEST_INSTRUCTION + 1];  // Ends with the word at the program counter.
};

// Ruby's use of ap_key_text::own.
struct ap_ruby_text {
  __u64 request;  // Equal for loads that ask for the same thing.
  struct ap_ruby_position position;
};

// Offsets in bytes. Structures and fields have Ruby's names, with an underscore in place of the dot of a
// nested field. `size` is that of the structure.
struct ap_ruby_offsets {
  struct {
    __u16 vm_stack, vm_stack_size, cfp, tag;
  } rb_execution_context_t;
  struct {
    __u16 buf_sp;  // The stack pointer that __builtin_setjmp keeps in `buf`.
  } rb_vm_tag;
  struct {
    __u16 pc, iseq, ep, size;
  } rb_control_frame_t;
  struct {
    __u16 body;
  } rb_iseq_t;
  struct {
    __u16 iseq_size, iseq_encoded, location_pathobj, location_label;
    __u16 insns_info_body, insns_info_size, insns_info_succ_index_table;
  } rb_iseq_constant_body;
  struct {
    __u16 size;
  } iseq_insn_info_entry;
  struct {
    __u16 def;
  } rb_method_entry_t;
  struct {
    __u16 original_id;
  } rb_method_definition_t;
  struct {
    __u16 ids;
  } rb_symbols_t;
  struct {
    __u16 objspace;
  } rb_vm_t;
  struct {
    __u16 flags, profile_count;
  } rb_objspace_t;
  struct {
    __u16 mark_bits, uncollectible_bits;
  } heap_page;
  struct {
    __u16 as_ary;
  } RString;
  struct {
    __u16 super, ptr;
  } RClass;
  struct {
    __u16 iv_tbl;
  } rb_classext_t;
  struct {
    __u16 entries_start;
  } st_table;
  __u16 tLAST_OP_ID;  // This is no offset, but it changes between versions as they do.
};

// Addresses are as linked.
struct ap_ruby_layout {
  __u64 ruby_current_ec;  // The pair of words that __tls_get_addr takes for this thread-local variable.
  __u64 ruby_current_vm_ptr;
  __u64 ruby_global_symbols;
  __u64 classpath;         // Holds the ID of the hidden variable in which a class keeps its name.
  __u64 loop_frame_bytes;  // The size of the native frame of vm_exec_core.
  struct ap_ruby_offsets at;
};
