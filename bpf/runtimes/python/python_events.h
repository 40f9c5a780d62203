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

// The tags of the ap_key_text records that announce a code object.
enum ap_python_tag {
  AP_PYTHON_CODE = 1,    // Gives the name, the file, their widths and the first line.
  AP_PYTHON_LINE_TABLE,  // Has in `file` the piece of co_linetable that starts at the offset in `line`.
};

enum { AP_PYTHON_POOL_BYTES = 16384 };  // POOL_SIZE in Objects/obmalloc.c

// Offsets in bytes. Structures and fields have CPython's names, less a leading underscore, and with an
// underscore in place of the dot of a nested field. `size` is that of the structure.
struct ap_python_offsets {
  struct {
    __u16 interpreters_main, gilstate_tstate_current;
  } PyRuntimeState;
  struct {
    __u16 threads_head, gc_generations_1_count, gc_generations_2_count;
  } PyInterpreterState;
  struct {
    __u16 next, cframe, thread_id;
  } PyThreadState;
  struct {
    __u16 current_frame, previous;
  } PyCFrame;
  struct {
    __u16 f_code, previous, prev_instr, is_entry, localsplus;
  } PyInterpreterFrame;
  struct {
    __u16 ob_type, ob_size;
  } PyVarObject;
  struct {
    __u16 tp_dealloc;
  } PyTypeObject;
  struct {
    __u16 co_firstlineno, co_filename, co_qualname, co_linetable, co_code_adaptive;
  } PyCodeObject;
  struct {
    __u16 ob_sval;
  } PyBytesObject;
  struct {
    __u16 length, state, size;
  } PyASCIIObject;
  struct {
    __u16 size;
  } PyCompactUnicodeObject;
  struct {
    __u16 data;
  } PyUnicodeObject;
};

// Addresses are as linked.
struct ap_python_layout {
  __u64 PyRuntime;
  __u64 PyCode_Type;
  __u64 code_dealloc;  // 0 if that function is not probed.
  struct ap_python_offsets at;
};
