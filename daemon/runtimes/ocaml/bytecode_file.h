// Reads an OCaml bytecode executable, to find the source line, or failing that the module, of a position in
// its code. The file comes from the target, so nothing in it is trusted.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "daemon/runtimes/ocaml/names.h"

namespace allocprof::runtimes::ocaml {

class BytecodeFile {
 public:
  static constexpr size_t kMaxSectionBytes = size_t{256} << 20;

  // Reads the code, and only the index of the debug section.
  static Result<BytecodeFile> open(Fd file);

  uint64_t code_bytes() const { return code_.size() * sizeof(int32_t); }
  int fd() const { return file_.get(); }
  // Offsets count bytes of code.
  SourcePosition place_of_return(uint64_t offset);
  // The interpreter's pc is past the first operand of the instruction that allocates, or just past its end.
  SourcePosition place_of_allocation(uint64_t offset);
  // Grows as more of the debug section is read.
  bool is_damaged() const { return is_damaged_; }

 private:
  struct Extent {
    uint64_t offset = 0;
    uint64_t size = 0;
  };
  struct Event {
    uint64_t position = 0;  // In words of code, as are all positions here.
    uint32_t function = 0;  // This and the file index `texts`.
    uint32_t file = 0;
    uint32_t line = 0;
  };
  struct Unit {
    Extent marshalled;
    bool was_read = false;
    std::vector<Event> events;  // By position.
    std::vector<std::string> texts;
  };

  std::vector<uint8_t> read(Extent extent) const;
  void index_units(Extent section);
  void index_code(Extent symbols);
  uint64_t end_of_instruction(uint64_t position) const;
  SourcePosition place_near(uint64_t position);
  void read_events(uint64_t start, Unit& unit);
  std::optional<SourcePosition> event_near(uint64_t position);
  int32_t word_at(uint64_t position) const { return position < code_.size() ? code_[position] : -1; }

  Fd file_;
  std::vector<int32_t> code_;
  std::vector<uint32_t> allocations_;        // Where the instructions that allocate are, in order.
  std::map<uint64_t, Unit> units_;           // By first position.
  std::map<uint64_t, std::string> modules_;  // By the position after their last.
  bool is_damaged_ = false;
};

}  // namespace allocprof::runtimes::ocaml
