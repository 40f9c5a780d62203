// Gives OCaml's functions and blocks the names that a programmer would use, in place of the compiler's
// symbols and tags.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace allocprof::runtimes::ocaml {

struct SourcePosition {
  std::string function;
  std::string file;
  uint32_t line = 0;
};

// "Stdlib__Hashtbl.add" is "Stdlib.Hashtbl.add" to the programmer. Long names are cut.
std::string source_name(std::string_view name);
// "camlMain__parse_123" is "Main.parse".
std::string name_of_symbol(std::string_view symbol);
std::string_view kind_of_block(uint8_t tag);

}  // namespace allocprof::runtimes::ocaml
