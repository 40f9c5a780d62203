// Reads a stripped interpreter's machine code. Distributions export only the public functions, so the
// internal ones that need probes are found from those, and a layout is trusted only if the code is seen to
// use its offsets.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "daemon/binary/elf_file.h"
#include "daemon/binary/unwind_table.h"

namespace allocprof::runtimes::interpreter {

struct Operand {
  enum class Kind { kNone, kRegister, kMemory, kImmediate };
  Kind kind = Kind::kNone;
  int base = -1;  // The register, or the one that memory is found by, as instructions number them.
  int bytes = 0;
  // The immediate or the displacement. If that counts from the instruction pointer, this is the address it
  // gives.
  uint64_t value = 0;
  bool is_relative = false;

  bool is_register() const { return kind == Kind::kRegister; }
  bool is_immediate(uint64_t number) const { return kind == Kind::kImmediate && value == number; }
  bool is_field(uint64_t offset, int size) const {
    return kind == Kind::kMemory && !is_relative && value == offset && bytes == size;
  }
};

struct MachineInstruction {
  uint64_t address = 0;
  std::string_view name;  // The mnemonic.
  Operand first, second;

  bool is_conditional_jump() const { return name.starts_with('j') && name != "jmp"; }
  // Where a direct call or jump leads; 0 for anything else.
  uint64_t target() const {
    return first.kind == Operand::Kind::kImmediate && first.is_relative ? first.value : 0;
  }
};

// The offsets and constants that a function must use, if the build has the layout that is expected.
struct LayoutCheck {
  std::string_view function;
  std::vector<uint64_t> numbers;
};

class MachineCode {
 public:
  // The file must outlive this.
  MachineCode(const binary::ElfFile& file, const std::vector<std::string_view>& symbols);

  const binary::ElfFile& file() const { return file_; }
  // Gives one of the symbols named above, or an empty one if the file lacks it.
  binary::Symbol symbol(std::string_view name) const;
  // Fails with the first of these that the file lacks.
  Result<> require(std::span<const std::string_view> names) const;

  // Ends early at what cannot be read or decoded.
  std::vector<MachineInstruction> disassemble(binary::AddressRange range) const;
  std::vector<MachineInstruction> disassemble(std::string_view function) const;
  // Whether each number is among the function's operands.
  bool uses(std::string_view function, const std::vector<uint64_t>& numbers) const;
  // Fails with the first function that is missing or does not use its numbers.
  Result<> check(const std::vector<LayoutCheck>& checks) const;
  std::optional<binary::UnwindRule> rule_at(uint64_t address) const { return unwind_table_.find(address); }
  // Finds the bounds of a function by the unwind table. They are empty if that has no entry.
  binary::AddressRange function_at(uint64_t address) const;
  // An optimising compiler moves a function's rare paths to a part with an entry of its own. This gives the
  // function that `address` belongs to, whichever part it is in, provided that something calls it directly.
  binary::AddressRange function_holding(uint64_t address) const;
  // The function, and then those parts of it.
  std::vector<binary::AddressRange> parts_of(binary::AddressRange function) const;

  // What looks like a move of this number into a 32-bit register. It may be the tail of another instruction.
  std::vector<MachineInstruction> loads_of(uint32_t number) const;
  // The addresses of instructions that start with these bytes and end with the distance to `target`.
  std::vector<uint64_t> references(const std::vector<uint8_t>& opcode, uint64_t target) const;
  // The first function that takes the address of this constant string.
  binary::AddressRange function_using(std::string_view text) const;

  uint64_t word_at(uint64_t address) const;
  // The same for a word that the dynamic linker may fill with an address in this file.
  uint64_t pointer_at(uint64_t address) const;
  std::string string_at(uint64_t address) const;  // Of up to 63 bytes.

 private:
  const std::vector<uint8_t>& all_code() const;

  const binary::ElfFile& file_;
  binary::UnwindTable unwind_table_;
  std::map<std::string_view, binary::Symbol> symbols_;
  mutable std::vector<uint8_t> all_code_;  // Read when first needed.
};

}  // namespace allocprof::runtimes::interpreter
