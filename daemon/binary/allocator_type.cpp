#include "daemon/binary/allocator_type.h"

#include <dwarf.h>

#include <optional>

#include "daemon/binary/dwarf_names.h"

namespace allocprof::binary {
namespace {

// In a damaged file, types can refer to each other in a loop.
constexpr int kMaxTypeLinks = 8;

std::optional<Dwarf_Die> linked_die(Dwarf_Die die, unsigned attribute) {
  const auto link = find_attribute(die, attribute);
  return link ? follow_reference(*link) : std::nullopt;
}

bool is_type_alias(Dwarf_Die type) {
  const int tag = dwarf_tag(&type);
  return tag == DW_TAG_typedef || tag == DW_TAG_const_type || tag == DW_TAG_restrict_type;
}

// Returns nothing for void.
std::optional<Dwarf_Die> plain_type_of(Dwarf_Die die) {
  auto type = linked_die(die, DW_AT_type);
  for (int links = 0; type && is_type_alias(*type) && links < kMaxTypeLinks; ++links)
    type = linked_die(*type, DW_AT_type);
  return type;
}

bool is_size_parameter(Dwarf_Die die) {
  auto type = dwarf_tag(&die) == DW_TAG_formal_parameter ? linked_die(die, DW_AT_type) : std::nullopt;
  for (int links = 0; type && is_type_alias(*type) && links < kMaxTypeLinks; ++links) {
    if (string_attribute(*type, DW_AT_name) == "size_t") return true;
    type = linked_die(*type, DW_AT_type);
  }
  return false;
}

}  // namespace

bool has_allocator_type(Dwarf_Die function) {
  auto result = plain_type_of(function);
  if (!result || dwarf_tag(&*result) != DW_TAG_pointer_type) return false;
  if (auto pointee = plain_type_of(*result);
      pointee && (dwarf_tag(&*pointee) != DW_TAG_base_type || dwarf_bytesize(&*pointee) != 1))
    return false;
  bool takes_size = false;
  for_each_child(linked_die(function, DW_AT_abstract_origin).value_or(function), [&](Dwarf_Die child) {
    takes_size = is_size_parameter(child);
    return !takes_size;
  });
  return takes_size;
}

}  // namespace allocprof::binary
