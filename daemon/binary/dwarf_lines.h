// Finds the functions, files and lines of an address in DWARF, reading only the units it is asked about.
#pragma once

#include <elfutils/libdw.h>

#include <map>
#include <vector>

#include "daemon/binary/dwarf_names.h"
#include "daemon/binary/range_index.h"
#include "daemon/binary/source_line.h"

namespace allocprof::binary {

class DwarfLines {
 public:
  static constexpr size_t kMaxInlineDepth = 128;

  explicit DwarfLines(Dwarf* dwarf);

  // Innermost first. Empty if no unit holds the address; a function's name is empty if it is unknown.
  std::vector<SourceLine> find(uint64_t address);

 private:
  struct Unit {
    RangeIndex<Dwarf_Off> functions;
    // The lines of functions that the linker discarded start at address zero and reach this far.
    uint64_t discarded_end = 0;
  };
  static void index_functions(Dwarf_Die parent, Unit& unit, int depth);

  Dwarf* dwarf_;
  RangeIndex<Dwarf_Off> unit_ranges_;
  std::map<Dwarf_Off, Unit> units_;
  DwarfNames names_;
};

}  // namespace allocprof::binary
