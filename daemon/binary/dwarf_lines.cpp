#include "daemon/binary/dwarf_lines.h"

#include <dwarf.h>

#include <filesystem>
#include <optional>

#include "daemon/binary/allocator_type.h"

namespace allocprof::binary {
namespace {

// The tree of debug entries (DIEs) is walked by recursion, so a hostile file must not choose its depth.
constexpr int kMaxDieDepth = 256;

// Returns the end of the longest range that the linker discarded, by moving it to address 0 or 1.
uint64_t add_ranges(Dwarf_Die die, RangeIndex<Dwarf_Off>& index) {
  uint64_t discarded_end = 0;
  Dwarf_Addr base = 0;
  Dwarf_Addr start = 0;
  Dwarf_Addr end = 0;
  for (ptrdiff_t next = 0; (next = dwarf_ranges(&die, next, &base, &start, &end)) > 0;) {
    if (start > 1) {
      index.add(start, end, dwarf_dieoffset(&die));
    } else {
      discarded_end = std::max(discarded_end, end);
    }
  }
  return discarded_end;
}

void index_inlined_calls(Dwarf_Die scope, RangeIndex<Dwarf_Off>& calls, int depth) {
  for_each_child(scope, [&](Dwarf_Die child) {
    const int tag = dwarf_tag(&child);
    if (tag == DW_TAG_inlined_subroutine) add_ranges(child, calls);
    // A block need not state its addresses.
    if (tag == DW_TAG_lexical_block && depth < kMaxDieDepth) index_inlined_calls(child, calls, depth + 1);
    return true;
  });
}

std::string source_path(Dwarf_Die unit, const char* name) {
  if (!name) return {};
  const std::string_view folder = string_attribute(unit, DW_AT_comp_dir);
  // In DWARF 5 a name may begin with the folder already, even where that is relative.
  const bool has_folder = std::string_view(name).starts_with(std::string(folder) + "/");
  return (std::filesystem::path(has_folder ? "" : folder) / name).lexically_normal();
}

std::optional<Dwarf_Word> number_attribute(Dwarf_Die die, unsigned attribute) {
  Dwarf_Attribute value;
  Dwarf_Word number = 0;
  return dwarf_formudata(dwarf_attr(&die, attribute, &value), &number) == 0 ? std::optional(number)
                                                                            : std::nullopt;
}

SourceLine place_of_address(Dwarf_Die unit, uint64_t address) {
  Dwarf_Line* row = dwarf_getsrc_die(&unit, address);
  int number = 0;
  if (!row || dwarf_lineno(row, &number) != 0) return {};
  return {.file = source_path(unit, dwarf_linesrc(row, nullptr, nullptr)),
          .line = static_cast<uint32_t>(number)};
}

SourceLine place_of_call(Dwarf_Die unit, Dwarf_Die call) {
  Dwarf_Files* files = nullptr;
  const auto file = number_attribute(call, DW_AT_call_file);
  if (!file || dwarf_getsrcfiles(&unit, &files, nullptr) != 0) return {};
  return {.file = source_path(unit, dwarf_filesrc(files, *file, nullptr, nullptr)),
          .line = static_cast<uint32_t>(number_attribute(call, DW_AT_call_line).value_or(0))};
}

bool has_scopes(Dwarf_Die unit) {
  const int language = dwarf_srclang(&unit);
  return language != DW_LANG_C && language != DW_LANG_C89 && language != DW_LANG_C99 &&
         language != DW_LANG_C11;
}

}  // namespace

// The units are asked for their ranges because .debug_aranges is often missing, or covers only some.
DwarfLines::DwarfLines(Dwarf* dwarf) : dwarf_(dwarf) {
  Dwarf_Die die;
  for (Dwarf_CU* unit = nullptr; dwarf_get_units(dwarf, unit, &unit, nullptr, nullptr, &die, nullptr) == 0;) {
    if (die.addr) add_ranges(die, unit_ranges_);
  }
  unit_ranges_.sort();
}

void DwarfLines::index_functions(Dwarf_Die parent, Unit& unit, int depth) {
  for_each_child(parent, [&](Dwarf_Die child) {
    if (dwarf_tag(&child) == DW_TAG_subprogram) {
      unit.discarded_end = std::max(unit.discarded_end, add_ranges(child, unit.functions));
    }
    if (depth < kMaxDieDepth) index_functions(child, unit, depth + 1);
    return true;
  });
}

std::optional<Dwarf_Die> DwarfLines::inlined_call_at(Dwarf_Die function, uint64_t address) {
  const auto [calls, is_new] = inlined_calls_.try_emplace(dwarf_dieoffset(&function));
  if (is_new) {
    index_inlined_calls(function, calls->second, 0);
    calls->second.sort();
  }
  const Dwarf_Off* offset = calls->second.find(address);
  Dwarf_Die call;
  return offset && dwarf_offdie(dwarf_, *offset, &call) ? std::optional(call) : std::nullopt;
}

std::vector<SourceLine> DwarfLines::find(uint64_t address) {
  const Dwarf_Off* unit_offset = unit_ranges_.find(address);
  Dwarf_Die unit_die;
  if (!unit_offset || !dwarf_offdie(dwarf_, *unit_offset, &unit_die)) return {};
  const auto [entry, is_new] = units_.try_emplace(*unit_offset);
  Unit& unit = entry->second;
  if (is_new) {
    index_functions(unit_die, unit, 0);
    unit.functions.sort();
  }

  // From the outside in: each function is at the line where it calls the next.
  std::vector<SourceLine> lines;
  const SourceLine innermost =
      address < unit.discarded_end ? SourceLine{} : place_of_address(unit_die, address);
  const Dwarf_Off* function_offset = unit.functions.find(address);
  Dwarf_Die outermost;
  if (!function_offset || !dwarf_offdie(dwarf_, *function_offset, &outermost)) return {innermost};
  for (std::optional function = outermost; function && lines.size() < kMaxInlineDepth;) {
    const auto call = inlined_call_at(*function, address);
    lines.push_back(call ? place_of_call(unit_die, *call) : innermost);
    names_.name(*function, has_scopes(unit_die), lines.back());
    lines.back().has_allocator_type = has_allocator_type(*function);
    function = call;
  }
  std::ranges::reverse(lines);
  return lines;
}

}  // namespace allocprof::binary
