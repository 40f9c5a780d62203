// The versions of CPython whose frames allocprof can walk. A version is one row here. Up to 3.12 the row has
// its offsets; from 3.13 it says where to find them in _Py_DebugOffsets, the table that the interpreter
// keeps for debuggers, whose own order changes with each minor version.
#pragma once

#include <cstdint>

#include "bpf/runtimes/python/python_events.h"

namespace allocprof::runtimes::python {

// The rows leave out the objects that are the same in every version: see build.cpp.
struct FixedVersion {
  uint32_t minor = 0;
  ap_python_offsets offsets{};
};

inline constexpr FixedVersion kFixedVersions[] = {
    {9,
     {.PyRuntimeState = {.interpreters_head = 32},
      .PyInterpreterState = {.next = 0, .threads_head = 8},
      .PyThreadState = {.next = 8, .thread_id = 176, .current_frame = 24},
      .PyInterpreterFrame = {.f_code = 32, .previous = 24, .prev_instr = 104},
      .PyCodeObject = {.co_firstlineno = 40, .co_filename = 104, .co_qualname = 112, .co_linetable = 120}}},
    {10,
     {.PyRuntimeState = {.interpreters_head = 32},
      .PyInterpreterState = {.next = 0, .threads_head = 8},
      .PyThreadState = {.next = 8, .thread_id = 176, .cframe = 48, .current_frame = 24},
      .PyCFrame = {.previous = 8},
      .PyInterpreterFrame = {.f_code = 32, .previous = 24, .prev_instr = 96},
      .PyCodeObject = {.co_firstlineno = 40, .co_filename = 104, .co_qualname = 112, .co_linetable = 120}}},
    {11,
     {.PyRuntimeState = {.interpreters_head = 40},
      .PyInterpreterState = {.next = 0, .threads_head = 16},
      .PyThreadState = {.next = 8, .thread_id = 152, .cframe = 56},
      .PyCFrame = {.current_frame = 8, .previous = 16},
      .PyInterpreterFrame = {.f_code = 32, .previous = 48, .prev_instr = 56, .is_entry = 68},
      .PyCodeObject = {.co_firstlineno = 72,
                       .co_filename = 112,
                       .co_qualname = 128,
                       .co_linetable = 136,
                       .co_firsttraceable = 168,
                       .co_code_adaptive = 184}}},
    {12,
     {.PyRuntimeState = {.interpreters_head = 40},
      .PyInterpreterState = {.next = 0, .threads_head = 72},
      .PyThreadState = {.next = 8, .thread_id = 136, .cframe = 56},
      .PyCFrame = {.current_frame = 0, .previous = 8},
      .PyInterpreterFrame = {.f_code = 0, .previous = 8, .prev_instr = 56, .owner = 70},
      .PyCodeObject = {.co_firstlineno = 68,
                       .co_filename = 112,
                       .co_qualname = 128,
                       .co_linetable = 136,
                       .co_firsttraceable = 176,
                       .co_code_adaptive = 192}}},
};

// The number of the word at which each part of _Py_DebugOffsets starts.
struct DescribedVersion {
  uint32_t minor = 0;
  uint32_t runtime_state = 0, interpreter_state = 0, thread_state = 0, interpreter_frame = 0, code_object = 0,
           pyobject = 0;
};

inline constexpr DescribedVersion kDescribedVersions[] = {{13, 3, 6, 19, 28, 34, 44},
                                                          {14, 3, 6, 22, 31, 39, 50}};

}  // namespace allocprof::runtimes::python
