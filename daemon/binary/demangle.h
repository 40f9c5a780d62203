#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace allocprof::binary {

// None unless it is a C++, Rust or D name. C++ names lose their parameter and return types.
std::optional<std::string> demangle(std::string_view symbol);

// A symbol as a person reads it: demangled, and without the suffixes of compiler-made copies.
std::string display_name(std::string_view symbol);

}  // namespace allocprof::binary
