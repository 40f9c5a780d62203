// Tells whether a command is likely to run Python. `run --exact` uses uprobes alone, which cannot see
// Python's objects, so such a command starts with the gate all the same. A wrong guess loses little: the gate
// is exact too, and a Python that was not foreseen gets it a moment after it starts.
#pragma once

#include <string>
#include <vector>

namespace allocprof::cli {

bool names_python(const std::vector<std::string>& command);

}  // namespace allocprof::cli
