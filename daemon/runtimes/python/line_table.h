// Decodes co_linetable, in the format of CPython 3.11 (Objects/locations.md). The walker sends a code
// object's table once, so that a frame need carry only its position.
#pragma once

#include <cstdint>
#include <string_view>

namespace allocprof::runtimes::python {

// Gives the line of the instruction at `position`, which counts code units. The result is 0 if the
// instruction has none or the table ends before it.
uint32_t line_at(std::string_view table, uint32_t first_line, uint32_t position);

}  // namespace allocprof::runtimes::python
