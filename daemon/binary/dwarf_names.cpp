#include "daemon/binary/dwarf_names.h"

#include <dwarf.h>

#include <algorithm>

#include "daemon/binary/demangle.h"

namespace allocprof::binary {
namespace {

// In a damaged file, references between DIEs can form a loop.
constexpr int kMaxScopeDepth = 32;

std::string_view linkage_name(Dwarf_Die die) {
  const std::string_view name = string_attribute(die, DW_AT_linkage_name);
  return name.empty() ? string_attribute(die, DW_AT_MIPS_linkage_name) : name;
}

std::optional<Dwarf_Die> origin_of(Dwarf_Die die) {
  Dwarf_Attribute link;
  const bool is_linked =
      dwarf_attr(&die, DW_AT_abstract_origin, &link) || dwarf_attr(&die, DW_AT_specification, &link);
  return is_linked ? follow_reference(link) : std::nullopt;
}

// A definition or an inlined copy lies outside its namespaces and classes; only the declaration is inside
// them.
Dwarf_Die declaration_of(Dwarf_Die die) {
  for (int hops = 0; hops < kMaxScopeDepth; ++hops) {
    const auto origin = origin_of(die);
    if (!origin) break;
    die = *origin;
  }
  return die;
}

bool is_named_scope(int tag) {
  return tag == DW_TAG_namespace || tag == DW_TAG_module || tag == DW_TAG_class_type ||
         tag == DW_TAG_structure_type || tag == DW_TAG_union_type || tag == DW_TAG_subprogram;
}

}  // namespace

// libdw looks for the target of DWARF 5's forms in the file itself, and finds some other DIE there. It does
// know dwz's older form, which is laid out alike.
std::optional<Dwarf_Die> follow_reference(Dwarf_Attribute reference) {
  if (reference.form == DW_FORM_ref_sup4 || reference.form == DW_FORM_ref_sup8)
    reference.form = DW_FORM_GNU_ref_alt;
  Dwarf_Die target;
  return dwarf_formref_die(&reference, &target) ? std::optional(target) : std::nullopt;
}

std::optional<Dwarf_Attribute> find_attribute(Dwarf_Die die, unsigned attribute) {
  std::optional<Dwarf_Die> holder = die;
  for (int hops = 0; holder && hops < kMaxScopeDepth; ++hops, holder = origin_of(*holder)) {
    if (Dwarf_Attribute value; dwarf_attr(&*holder, attribute, &value)) return value;
  }
  return std::nullopt;
}

std::string_view string_attribute(Dwarf_Die die, unsigned attribute) {
  auto value = find_attribute(die, attribute);
  const char* text = value ? dwarf_formstring(&*value) : nullptr;
  return text ? text : "";
}

// DIEs have no link to their parent, but each lies between its parent and that one's next sibling.
std::optional<Dwarf_Die> DwarfNames::enclosing_scope(Dwarf_Die die) {
  Dwarf_Die ancestor;
  std::optional<Dwarf_Die> scope;
  if (!dwarf_diecu(&die, &ancestor, nullptr, nullptr)) return scope;
  while (true) {
    const auto [entry, is_new] = children_.try_emplace(ancestor.addr);
    std::vector<Dwarf_Die>& children = entry->second;
    if (is_new) {
      for_each_child(ancestor, [&children](Dwarf_Die child) {
        children.push_back(child);
        return true;
      });
    }
    const auto next = std::ranges::upper_bound(children, die.addr, {}, &Dwarf_Die::addr);
    if (next == children.begin() || std::prev(next)->addr == die.addr) return scope;
    ancestor = *std::prev(next);
    if (is_named_scope(dwarf_tag(&ancestor))) scope = ancestor;
  }
}

void DwarfNames::name(Dwarf_Die function, bool has_scopes, SourceLine& line) {
  const std::string_view plain = string_attribute(function, DW_AT_name);
  const std::string_view linkage = linkage_name(function);
  line.system_name = linkage.empty() ? plain : linkage;
  if (auto demangled = demangle(linkage)) {
    line.function = std::move(*demangled);
  } else {
    line.function = has_scopes && !plain.empty() ? qualified_name(function, 0) : plain;
  }
}

// Compilers leave out the mangled names of functions that are private to one file.
const std::string& DwarfNames::qualified_name(Dwarf_Die die, int depth) {
  die = declaration_of(die);
  if (const auto known = qualified_.find(die.addr); known != qualified_.end()) return known->second;
  if (auto demangled = demangle(linkage_name(die))) return qualified_[die.addr] = std::move(*demangled);

  std::string name(string_attribute(die, DW_AT_name));
  if (name.empty()) name = dwarf_tag(&die) == DW_TAG_namespace ? "(anonymous namespace)" : "{unnamed type}";
  if (const auto scope = depth < kMaxScopeDepth ? enclosing_scope(die) : std::nullopt) {
    name = qualified_name(*scope, depth + 1) + "::" + name;
  }
  return qualified_[die.addr] = name.substr(0, kMaxNameBytes);
}

}  // namespace allocprof::binary
