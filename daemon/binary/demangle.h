// Turns linker symbols into the names that a programmer wrote. It uses libiberty, which knows Rust and D as
// well as C++.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace allocprof::binary {

// Returns nothing unless the symbol is a C++, Rust or D name. C++ names lose their parameter and return
// types.
std::optional<std::string> demangle(std::string_view symbol);

// Returns the symbol demangled if it can be, and without suffixes such as .cold that mark a compiler's
// copies.
std::string display_name(std::string_view symbol);

}  // namespace allocprof::binary
