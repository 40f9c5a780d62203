// Finds the instructions by which a function leaves, through any tail calls within its file. Probing these
// gives a function's result while its return address stays as an unwinder or a collector expects it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "daemon/binary/elf_file.h"
#include "daemon/binary/instruction.h"
#include "daemon/binary/unwind_table.h"

namespace allocprof::binary {

struct Exits {
  std::set<uint64_t> returns;
  std::set<uint64_t> jumps_out;        // Unconditional tail calls into other files.
  std::set<uint64_t> callees;          // The functions of this file that it calls.
  std::set<uint64_t> jump_targets;     // The addresses in this file that it jumps to.
  std::set<std::string> imports;       // What it calls, or jumps to, by name.
  bool jumps_through_pointer = false;  // A tail call that cannot be followed.
};

class ExitFinder {
 public:
  // The file must outlive this.
  explicit ExitFinder(const ElfFile& file);

  Result<Exits> find(const Symbol& function);
  // If the function does nothing but jump to another in this file, returns that one's address.
  std::optional<uint64_t> forwards_to(uint64_t address);
  std::optional<Instruction> instruction_at(uint64_t address) const;
  // Returns the symbol that a call or jump leads to, through the GOT or the PLT.
  std::optional<std::string> import_name(const Instruction& branch);

 private:
  struct Walk;

  std::optional<Instruction> first_action(uint64_t address) const;
  // Returns the symbol whose address the instruction reads from the GOT.
  std::optional<std::string> slot_name(const Instruction& instruction);
  std::optional<uint64_t> definition_of(const std::string& name) const;
  bool is_inside_function(uint64_t after_call, uint64_t call) const;
  void follow_jump(const Instruction& jump, Walk& walk);
  void visit(const Instruction& instruction, Walk& walk);

  const ElfFile& file_;
  UnwindTable unwind_table_;
  std::optional<std::map<uint64_t, std::string>> slots_;
};

}  // namespace allocprof::binary
