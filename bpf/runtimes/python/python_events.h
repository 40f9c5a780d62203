// What the kernel programs for CPython and the daemon both read: the probes' roles, the tags of messages, and
// the layout of one build.
#pragma once

#include "bpf/collector/interpreter_events.h"

enum ap_python_role {
  AP_PYTHON_NEW_POOL = 1,
  AP_PYTHON_FREE_ARENA,
  AP_PYTHON_START_COLLECTION,
  AP_PYTHON_END_COLLECTION,
  AP_PYTHON_FREE_CODE,
};

// The tags of ap_key_text records. The first two announce a code object.
enum ap_python_tag {
  AP_PYTHON_CODE = 1,    // Gives the name, the file, their widths and the first line.
  AP_PYTHON_LINE_TABLE,  // Has in `file` the piece of co_linetable that starts at the offset in `line`.
  AP_PYTHON_BLOCK,       // Its key is a block's address, and `file` has the used part of an ap_python_block.
};

// The type word of a detail that reports one of pymalloc's pools.
enum { AP_PYTHON_POOL = 1 };

// Offsets in bytes. Structures and fields have CPython's names, less a leading underscore, and with an
// underscore in place of the dot of a nested field. `size` is that of the structure. A field that a version
// lacks is 0, and one that was renamed has its name of 3.11.
struct ap_python_offsets {
  struct {
    __u16 interpreters_head;
  } PyRuntimeState;
  struct {
    __u16 next, threads_head;
  } PyInterpreterState;
  struct {
    __u16 next, thread_id;
    __u16 cframe;         // 3.10 to 3.12.
    __u16 current_frame;  // Except in 3.11 and 3.12, which keep it in the cframe.
  } PyThreadState;
  struct {
    __u16 current_frame, previous;
  } PyCFrame;
  // Before 3.11 this is PyFrameObject, and `prev_instr` is the index f_lasti.
  struct {
    __u16 f_code, previous, prev_instr;
    __u16 is_entry;    // 3.11.
    __u16 owner;       // From 3.12.
    __u16 tlbc_index;  // Free-threaded, from 3.14.
  } PyInterpreterFrame;
  struct {
    __u16 ob_type, ob_size;
  } PyVarObject;
  struct {
    __u16 tp_name, tp_basicsize, tp_itemsize, tp_dealloc, tp_flags;
  } PyTypeObject;
  struct {
    __u16 co_firstlineno, co_filename, co_qualname, co_linetable;
    __u16 co_firsttraceable, co_code_adaptive;  // From 3.11.
    __u16 co_tlbc;                              // Free-threaded, from 3.14.
  } PyCodeObject;
  struct {
    __u16 ob_sval;
  } PyBytesObject;
  struct {
    __u16 length, state, size;
    __u16 kind_bit;  // The lowest bit of `kind` within `state`.
  } PyASCIIObject;
  struct {
    __u16 size;
  } PyCompactUnicodeObject;
};

// A program that is linked to libpython may hold a copy of one of its variables, which the library then uses
// in place of its own. So a variable is found as the library finds it.
struct ap_python_variable {
  __u64 address;
  __u64 is_slot;  // The address is that of a slot in the global offset table, which holds the variable's.
};

// Addresses are as linked.
struct ap_python_layout {
  struct ap_python_variable PyRuntime, PyCode_Type;
  __u32 pool_bytes;  // POOL_SIZE in Objects/obmalloc.c
  __u16 minor;       // Of the version.
  __u16 sees_freed_code;
  __u16 frame_bytes, code_bytes;  // How much of each structure holds the fields above.
  struct ap_python_offsets at;
  __u16 unused[3];  // Layouts are compared as bytes, so this leaves no padding.
};

enum { AP_PYTHON_POOLS_IN_AN_ARENA = 64 };

enum {
  // An object starts 0, 16 or 32 bytes into its block, after what the collector and its dictionary need.
  AP_PYTHON_OBJECT_PLACES = 3,
  AP_PYTHON_PLACE_BYTES = 16,
  AP_PYTHON_HEAD_WORDS = 8,  // These hold the type at each place, in every build.
  AP_PYTHON_TYPE_NAME_BYTES = 104,
};

struct ap_python_type {
  __u64 flags;  // 0 if this is no type.
  __u64 basic_size, item_size;
  char name[AP_PYTHON_TYPE_NAME_BYTES];
};

// The start of a block, and what would be the type of an object at each place in it.
struct ap_python_block {
  __u64 words[AP_PYTHON_HEAD_WORDS];
  struct ap_python_type types[AP_PYTHON_OBJECT_PLACES];
};

// The flags of a type's type must say that its instances are types, and that it is ready.
static inline int ap_python_is_metatype(__u64 flags) {
  const __u64 wanted = 1ULL << 31 | 1ULL << 12;  // Py_TPFLAGS_TYPE_SUBCLASS and Py_TPFLAGS_READY
  return (flags & (~0ULL << 32 | wanted)) == wanted;
}

// Most words are no pointer, and reading through one costs a page fault.
static inline int ap_python_may_be_pointer(__u64 word) {
  return word % 8 == 0 && word >> 16 && !(word >> 47);
}
