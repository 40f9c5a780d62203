// The offsets in the installed CPython, from its own headers. They are C, and do not compile as C++.
#define Py_BUILD_CORE
#include <python3.11/Python.h>
#include <python3.11/internal/pycore_frame.h>
#include <python3.11/internal/pycore_runtime.h>

#include "bpf/runtimes/python/python_events.h"

struct ap_python_offsets cpython_3_11_offsets(void) {
  return (struct ap_python_offsets){
      {offsetof(_PyRuntimeState, interpreters.main), offsetof(_PyRuntimeState, gilstate.tstate_current)},
      {offsetof(PyInterpreterState, threads.head), offsetof(PyInterpreterState, gc.generations[1].count),
       offsetof(PyInterpreterState, gc.generations[2].count)},
      {offsetof(PyThreadState, next), offsetof(PyThreadState, cframe), offsetof(PyThreadState, thread_id)},
      {offsetof(_PyCFrame, current_frame), offsetof(_PyCFrame, previous)},
      {offsetof(_PyInterpreterFrame, f_code), offsetof(_PyInterpreterFrame, previous),
       offsetof(_PyInterpreterFrame, prev_instr), offsetof(_PyInterpreterFrame, is_entry),
       offsetof(_PyInterpreterFrame, localsplus)},
      {offsetof(PyVarObject, ob_base.ob_type), offsetof(PyVarObject, ob_size)},
      {offsetof(PyTypeObject, tp_dealloc)},
      {offsetof(PyCodeObject, co_firstlineno), offsetof(PyCodeObject, co_filename),
       offsetof(PyCodeObject, co_qualname), offsetof(PyCodeObject, co_linetable),
       offsetof(PyCodeObject, co_code_adaptive)},
      {offsetof(PyBytesObject, ob_sval)},
      {offsetof(PyASCIIObject, length), offsetof(PyASCIIObject, state), sizeof(PyASCIIObject)},
      {sizeof(PyCompactUnicodeObject)},
      {offsetof(PyUnicodeObject, data)}};
}
