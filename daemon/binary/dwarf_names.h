// Gives a function that DWARF describes its full name, with namespaces and classes. Inlined and file-local
// functions often have no linker symbol, so the name is built from the debug entries (DIEs) around them.
#pragma once

#include <elfutils/libdw.h>

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "daemon/binary/source_line.h"

namespace allocprof::binary {

class DwarfNames {
 public:
  // Fills in the two names of a function or of an inlined call. `has_scopes` is false for C.
  void name(Dwarf_Die function, bool has_scopes, SourceLine& line);

 private:
  const std::string& qualified_name(Dwarf_Die die, int depth);
  std::optional<Dwarf_Die> enclosing_scope(Dwarf_Die die);

  std::unordered_map<const void*, std::string> qualified_;
  // A unit may have 100,000 children, which are too many to walk for each name.
  std::unordered_map<const void*, std::vector<Dwarf_Die>> children_;
};

// Use these two in place of dwarf_formref_die() and dwarf_attr_integrate(), which lose their way in a DWARF 5
// supplementary file. The second also looks in the declaration that a DIE refers to.
std::optional<Dwarf_Die> follow_reference(Dwarf_Attribute reference);
std::optional<Dwarf_Attribute> find_attribute(Dwarf_Die die, unsigned attribute);
// Returns an empty string if there is no such attribute.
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
