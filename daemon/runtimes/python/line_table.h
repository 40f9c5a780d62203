#pragma once

#include <cstdint>
#include <string_view>

namespace allocprof::runtimes::python {

// The line of the instruction at `position`, in code units, by a code object's co_linetable. 0 if the
// instruction has none or the table ends before it.
uint32_t line_at(std::string_view table, uint32_t first_line, uint32_t position);

}  // namespace allocprof::runtimes::python
