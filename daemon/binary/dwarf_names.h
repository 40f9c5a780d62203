// Gives a function that DWARF describes its full name, with namespaces and classes. Inlined and file-local
// functions often have no linker symbol, so the name is built from the debug entries (DIEs) around them.
#pragma once

#include <elfutils/libdw.h>

#include <string>
#include <unordered_map>

#include "daemon/binary/source_line.h"

namespace allocprof::binary {

class DwarfNames {
 public:
  // Fills in the two names of a function or of an inlined call. `has_scopes` is false for C.
  void name(Dwarf_Die function, bool has_scopes, SourceLine& line);

 private:
  const std::string& qualified_name(Dwarf_Die die, int depth);

  std::unordered_map<const void*, std::string> qualified_;
};

// Returns an empty string if neither the DIE nor the declaration that it refers to has the attribute.
std::string_view string_attribute(Dwarf_Die die, unsigned attribute);

// Calls `visit` on each child, until it returns false.
template <class Visit>
void for_each_child(Dwarf_Die parent, Visit visit) {
  Dwarf_Die child;
  for (int status = dwarf_child(&parent, &child); status == 0 && visit(child);) {
    status = dwarf_siblingof(&child, &child);
  }
}

}  // namespace allocprof::binary
