#include "daemon/runtimes/interpreter/machine_code.h"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "daemon/binary/instruction.h"

namespace allocprof::runtimes::interpreter {
namespace {

// These bound the work on a hostile file. An interpreter's loop is under 100 KiB, and its code a few MiB.
constexpr uint64_t kLargestFunction = uint64_t{1} << 20;
constexpr uint64_t kLargestSection = uint64_t{64} << 20;

int number_of(ZydisRegister name) {
  const ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
  return ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_GPR64 ? ZydisRegisterGetId(whole) : -1;
}

Operand operand_of(const binary::Instruction& instruction, size_t index, uint64_t next) {
  if (index >= instruction.decoded.operand_count_visible) return {};
  const ZydisDecodedOperand& operand = instruction.operands[index];
  const int bytes = operand.size / 8;
  if (operand.type == ZYDIS_OPERAND_TYPE_REGISTER)
    return {Operand::Kind::kRegister, number_of(operand.reg.value), bytes};
  if (instruction.has_immediate(index)) {
    const bool is_relative = operand.imm.is_relative != 0;
    return {Operand::Kind::kImmediate, -1, bytes, operand.imm.value.u + (is_relative ? next : 0),
            is_relative};
  }
  if (!instruction.has_memory(index)) return {};
  const bool is_relative = operand.mem.base == ZYDIS_REGISTER_RIP;
  return {Operand::Kind::kMemory, number_of(operand.mem.base), bytes,
          operand.mem.disp.value + (is_relative ? next : 0), is_relative};
}

}  // namespace

MachineCode::MachineCode(const binary::ElfFile& file, const std::vector<std::string_view>& symbols)
    : file_(file), unwind_table_(file, binary::UnwindTable::Format::kEhFrame) {
  for (const std::string_view name : symbols) symbols_[name];
  for (const binary::Symbol& found : file.find_symbols(symbols)) symbols_.at(found.name) = found;
}

binary::Symbol MachineCode::symbol(std::string_view name) const {
  const auto found = symbols_.find(name);
  return found == symbols_.end() ? binary::Symbol{} : found->second;
}

Result<> MachineCode::require(std::span<const std::string_view> names) const {
  for (const std::string_view name : names) {
    if (symbol(name).name.empty()) return fail("it lacks " + std::string(name));
  }
  return {};
}

Result<> MachineCode::check(const std::vector<LayoutCheck>& checks) const {
  for (const auto& [function, numbers] : checks) {
    if (auto present = require({&function, 1}); !present) return present;
    if (!uses(function, numbers)) return fail(std::string(function) + " shows another layout");
  }
  return {};
}

std::vector<MachineInstruction> MachineCode::disassemble(binary::AddressRange range) const {
  std::vector<MachineInstruction> listing;
  if (range.end - range.start > kLargestFunction) return listing;
  const auto code = file_.read(range.start, range.end - range.start);
  for (size_t offset = 0; code && offset < code->size();) {
    const auto instruction = binary::decode(*code, offset);
    if (!instruction) break;
    const uint64_t next = range.start + instruction->next();
    listing.push_back({range.start + offset, ZydisMnemonicGetString(instruction->decoded.mnemonic),
                       operand_of(*instruction, 0, next), operand_of(*instruction, 1, next)});
    offset = instruction->next();
  }
  return listing;
}

std::vector<MachineInstruction> MachineCode::disassemble(std::string_view function) const {
  const binary::Symbol found = symbol(function);
  return disassemble(found.range());
}

bool MachineCode::uses(std::string_view function, const std::vector<uint64_t>& numbers) const {
  const std::vector<MachineInstruction> all = disassemble(function);
  return std::ranges::all_of(numbers, [&](uint64_t number) {
    return std::ranges::any_of(all, [&](const MachineInstruction& instruction) {
      return instruction.first.value == number || instruction.second.value == number;
    });
  });
}

binary::AddressRange MachineCode::function_at(uint64_t address) const {
  const auto start_of = [this](uint64_t at) {
    return rule_at(at).value_or(binary::UnwindRule{}).function_start;
  };
  const uint64_t start = start_of(address);
  if (start == 0) return {};
  uint64_t inside = address, outside = start + kLargestFunction;
  while (inside + 1 < outside) {
    const uint64_t middle = inside + (outside - inside) / 2;
    (start_of(middle) == start ? inside : outside) = middle;
  }
  return {start, outside};
}

binary::AddressRange MachineCode::function_holding(uint64_t address) const {
  constexpr uint8_t kCall = 0xe8;
  const binary::AddressRange part = function_at(address);
  if (part.start == 0 || !references({kCall}, part.start).empty()) return part;
  // A rare path jumps back into the middle of its function.
  for (const MachineInstruction& jump : disassemble(part)) {
    if (jump.name == "call" || jump.target() == 0 || part.contains(jump.target())) continue;
    const binary::AddressRange other = function_at(jump.target());
    if (other.start != jump.target())
      return references({kCall}, other.start).empty() ? binary::AddressRange{} : other;
  }
  return {};
}

std::vector<binary::AddressRange> MachineCode::parts_of(binary::AddressRange function) const {
  constexpr size_t kMostParts = 8;  // Compilers make two or three. This bounds the work on a hostile file.
  std::vector<binary::AddressRange> parts{function};
  for (const MachineInstruction& jump : disassemble(function)) {
    const auto holds_target = [&](const binary::AddressRange& part) { return part.contains(jump.target()); };
    if (jump.is_conditional_jump() && parts.size() < kMostParts && std::ranges::none_of(parts, holds_target))
      parts.push_back(function_at(jump.target()));
  }
  return parts;
}

const std::vector<uint8_t>& MachineCode::all_code() const {
  const auto [start, end] = file_.code_range();
  if (all_code_.empty() && end - start <= kLargestSection)
    all_code_ = file_.read(start, end - start).value_or(std::vector<uint8_t>{});
  return all_code_;
}

std::vector<MachineInstruction> MachineCode::loads_of(uint32_t number) const {
  constexpr uint8_t kMoveToFirstRegister = 0xb8, kUpperRegisters = 0x41;
  constexpr size_t kMostLoads = 4096;  // Real interpreters have a hundred or so of any one number.
  const std::vector<uint8_t>& code = all_code();
  const std::string_view bytes(reinterpret_cast<const char*>(code.data()), code.size());
  const std::string_view wanted(reinterpret_cast<const char*>(&number), sizeof number);
  const uint64_t start = file_.code_range().start;
  std::vector<MachineInstruction> loads;
  for (size_t at = 1;
       (at = bytes.find(wanted, at + 1)) != std::string_view::npos && loads.size() < kMostLoads;) {
    if ((code[at - 1] & ~7) != kMoveToFirstRegister) continue;
    const size_t first = at - (code[at - 2] == kUpperRegisters ? 2 : 1);
    for (const MachineInstruction& load : disassemble({start + first, start + at + sizeof number}))
      loads.push_back(load);
  }
  return loads;
}

std::vector<uint64_t> MachineCode::references(const std::vector<uint8_t>& opcode, uint64_t target) const {
  const std::vector<uint8_t>& code = all_code();
  const uint64_t start = file_.code_range().start, length = opcode.size() + sizeof(int32_t);
  std::vector<uint64_t> found;
  for (size_t at = 0; at + length <= code.size(); at++) {
    int32_t distance = 0;
    std::memcpy(&distance, &code[at + opcode.size()], sizeof distance);
    if (start + at + length + distance == target && std::equal(opcode.begin(), opcode.end(), &code[at]))
      found.push_back(start + at);
  }
  return found;
}

binary::AddressRange MachineCode::function_using(std::string_view text) const {
  const auto section = file_.find_section(".rodata");
  if (!section || section->size > kLargestSection) return {};
  const auto bytes = file_.read_section(*section).value_or(std::vector<uint8_t>{});
  const std::string_view constants(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const size_t at = constants.find(std::string(text) + '\0');
  if (at == std::string_view::npos) return {};
  // No opcode is asked for, since a `lea` is spelt differently for each register.
  for (const uint64_t distance : references({}, section->address + at)) {
    constexpr uint64_t kLeaBytes = 3;
    const std::vector<MachineInstruction> lea =
        disassemble({distance - kLeaBytes, distance + sizeof(int32_t)});
    if (lea.size() == 1 && lea[0].name == "lea") return function_at(lea[0].address);
  }
  if (file_.is_position_independent()) return {};
  const auto loads = loads_of(static_cast<uint32_t>(section->address + at));
  return loads.empty() ? binary::AddressRange{} : function_at(loads[0].address);
}

uint64_t MachineCode::word_at(uint64_t address) const {
  uint64_t word = 0;
  if (const auto bytes = file_.read(address, sizeof word)) std::memcpy(&word, bytes->data(), sizeof word);
  return word;
}

// GNU ld leaves the address in the word too, and other linkers leave 0.
uint64_t MachineCode::pointer_at(uint64_t address) const {
  if (const uint64_t word = word_at(address); word != 0) return word;
  const auto section = file_.find_section(".rela.dyn");
  if (!section || section->size > kLargestSection) return 0;
  const auto bytes = file_.read_section(*section).value_or(std::vector<uint8_t>{});
  Elf64_Rela entry{};
  for (size_t at = 0; at + sizeof entry <= bytes.size(); at += sizeof entry) {
    std::memcpy(&entry, &bytes[at], sizeof entry);
    if (entry.r_offset == address && ELF64_R_TYPE(entry.r_info) == R_X86_64_RELATIVE) return entry.r_addend;
  }
  return 0;
}

std::string MachineCode::string_at(uint64_t address) const {
  constexpr size_t kLongest = 63;
  const auto bytes = file_.read(address, kLongest).value_or(std::vector<uint8_t>{});
  return {bytes.begin(), std::ranges::find(bytes, 0)};
}

}  // namespace allocprof::runtimes::interpreter
