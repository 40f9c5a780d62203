// Finds the functions, inlined ones included, and the source lines of an address in DWARF. A profile touches
// few of a large program's compilation units, so each is indexed only when an address falls in it.
#pragma once

#include <elfutils/libdw.h>

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "daemon/binary/dwarf_names.h"
#include "daemon/binary/range_index.h"
#include "daemon/binary/source_line.h"

namespace allocprof::binary {

class DwarfLines {
 public:
  // This bounds an answer's size. Even heavily templated code inlines far less deeply.
  static constexpr size_t kMaxInlineDepth = 128;

  explicit DwarfLines(Dwarf* dwarf);

  // Returns the innermost function first, and nothing if no unit holds the address. An unknown name is empty.
  std::vector<SourceLine> find(uint64_t address);

 private:
  struct Unit {
    RangeIndex<Dwarf_Off> functions;
    // The lines of functions that the linker discarded start at address zero and reach this far.
    uint64_t discarded_end = 0;
  };
  static void index_functions(Dwarf_Die parent, Unit& unit, int depth);
  std::optional<Dwarf_Die> inlined_call_at(Dwarf_Die function, uint64_t address);

  Dwarf* dwarf_;
  RangeIndex<Dwarf_Off> unit_ranges_;
  std::map<Dwarf_Off, Unit> units_;
  std::unordered_map<Dwarf_Off, RangeIndex<Dwarf_Off>> inlined_calls_;  // By the function that makes them.
  DwarfNames names_;
};

}  // namespace allocprof::binary
