// The offsets in the installed CPython, from its own headers. They are C, and do not compile as C++.
#define Py_BUILD_CORE
#include <python3.11/Python.h>
#include <python3.11/internal/pycore_frame.h>
#include <python3.11/internal/pycore_runtime.h>

#include "bpf/runtimes/python/python_events.h"

static __u16 kind_bit(void) {
  const union {
    PyASCIIObject string;
    unsigned words[sizeof(PyASCIIObject) / sizeof(unsigned)];
  } both = {.string.state.kind = 1};
  return (__u16)__builtin_ctz(both.words[offsetof(PyASCIIObject, state) / sizeof(unsigned)]);
}

struct ap_python_offsets cpython_3_11_offsets(void) {
  return (struct ap_python_offsets){
      {offsetof(_PyRuntimeState, interpreters.head)},
      {offsetof(PyInterpreterState, next), offsetof(PyInterpreterState, threads.head)},
      {offsetof(PyThreadState, next), offsetof(PyThreadState, thread_id), offsetof(PyThreadState, cframe), 0},
      {offsetof(_PyCFrame, current_frame), offsetof(_PyCFrame, previous)},
      {offsetof(_PyInterpreterFrame, f_code), offsetof(_PyInterpreterFrame, previous),
       offsetof(_PyInterpreterFrame, prev_instr), offsetof(_PyInterpreterFrame, is_entry), 0, 0},
      {offsetof(PyVarObject, ob_base.ob_type), offsetof(PyVarObject, ob_size)},
      {offsetof(PyTypeObject, tp_name), offsetof(PyTypeObject, tp_basicsize),
       offsetof(PyTypeObject, tp_itemsize), offsetof(PyTypeObject, tp_dealloc),
       offsetof(PyTypeObject, tp_flags)},
      {offsetof(PyCodeObject, co_firstlineno), offsetof(PyCodeObject, co_filename),
       offsetof(PyCodeObject, co_qualname), offsetof(PyCodeObject, co_linetable),
       offsetof(PyCodeObject, _co_firsttraceable), offsetof(PyCodeObject, co_code_adaptive), 0},
      {offsetof(PyBytesObject, ob_sval)},
      {offsetof(PyASCIIObject, length), offsetof(PyASCIIObject, state), sizeof(PyASCIIObject), kind_bit()},
      {sizeof(PyCompactUnicodeObject)}};
}
