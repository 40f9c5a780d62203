// Decodes a code object's table of lines. 3.9 and 3.10 each have a format of their own, and later versions
// share a third. The walker sends the table once, so that a frame need carry only its position.
#pragma once

#include <cstdint>
#include <string_view>

namespace allocprof::runtimes::python {

// Gives the line of the instruction at `position`, which counts code units, in Python 3.`minor`. The result
// is 0 if the instruction has none or the table ends before it.
uint32_t line_at(uint32_t minor, std::string_view table, uint32_t first_line, uint32_t position);

}  // namespace allocprof::runtimes::python
