// The versions of CPython whose frames allocprof can walk. A version is one row here, which a unit test
// compares with that version's own headers.
#pragma once

#include <cstdint>

#include "bpf/runtimes/python/python_events.h"

namespace allocprof::runtimes::python {

struct Version {
  uint32_t major = 0;
  uint32_t minor = 0;
  ap_python_offsets offsets{};
};

inline constexpr Version kVersions[] = {
    {3,
     11,
     {.PyRuntimeState = {.interpreters_main = 48, .gilstate_tstate_current = 576},
      .PyInterpreterState = {.threads_head = 16,
                             .gc_generations_1_count = 716,
                             .gc_generations_2_count = 740},
      .PyThreadState = {.next = 8, .cframe = 56, .thread_id = 152},
      .PyCFrame = {.current_frame = 8, .previous = 16},
      .PyInterpreterFrame =
          {.f_code = 32, .previous = 48, .prev_instr = 56, .is_entry = 68, .localsplus = 72},
      .PyVarObject = {.ob_type = 8, .ob_size = 16},
      .PyTypeObject = {.tp_dealloc = 48},
      .PyCodeObject = {.co_firstlineno = 72,
                       .co_filename = 112,
                       .co_qualname = 128,
                       .co_linetable = 136,
                       .co_code_adaptive = 184},
      .PyBytesObject = {.ob_sval = 32},
      .PyASCIIObject = {.length = 16, .state = 32, .size = 48},
      .PyCompactUnicodeObject = {.size = 72},
      .PyUnicodeObject = {.data = 72}}},
};

}  // namespace allocprof::runtimes::python
