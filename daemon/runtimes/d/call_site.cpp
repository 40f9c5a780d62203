#include "daemon/runtimes/d/call_site.h"

#include <algorithm>

#include "daemon/binary/instruction.h"

namespace allocprof::runtimes::d {
namespace {

using binary::Instruction;

struct Listing {
  ModuleAddress start;
  std::vector<Instruction> instructions;

  std::optional<ModuleAddress> relative_operand(const Instruction& instruction, size_t operand) const {
    const auto& memory = instruction.operands[operand].mem;
    if (!instruction.has_memory(operand) || memory.base != ZYDIS_REGISTER_RIP) return std::nullopt;
    return start + instruction.next() + memory.disp.value;
  }
};

// Decoding that starts inside an instruction falls into step within a few more, which are left out.
Listing code_before(ModuleAddress end) {
  // This looks back far enough to find where a loop's constants were loaded.
  constexpr uint64_t kBytes = 2048, kSettlingBytes = 64;
  const binary::ElfFile& file = *end.module->file;
  const uint64_t length = std::min(kBytes, end.address - file.code_range().start);
  Listing listing{{end.module, end.address - length}};
  const auto code = file.read(listing.start.address, length).value_or(std::vector<uint8_t>());
  for (size_t offset = 0; offset < code.size();) {
    const auto instruction = binary::decode(code, offset);
    if (!instruction) listing.instructions.clear();
    if (instruction && offset >= kSettlingBytes) listing.instructions.push_back(*instruction);
    offset = instruction ? instruction->next() : offset + 1;
  }
  return listing;
}

// Finds the slot through which a stub of the dynamic linker jumps.
ModuleAddress slot_of_stub(ModuleAddress stub) {
  const auto code = stub.module->file->read(stub.address, 16).value_or(std::vector<uint8_t>());
  auto first = binary::decode(code, 0);
  if (first && first->is(ZYDIS_MNEMONIC_ENDBR64)) first = binary::decode(code, first->next());
  if (!first || !first->is(ZYDIS_MNEMONIC_JMP)) return {};
  return Listing{stub}.relative_operand(*first, 0).value_or(ModuleAddress{});
}

bool survives_calls(ZydisRegister name) {
  return name == ZYDIS_REGISTER_RBX || name == ZYDIS_REGISTER_RBP ||
         (name >= ZYDIS_REGISTER_R12 && name <= ZYDIS_REGISTER_R15);
}

bool is_local_variable(const Instruction& instruction, size_t operand) {
  const auto& memory = instruction.operands[operand].mem;
  return instruction.has_memory(operand) && memory.index == ZYDIS_REGISTER_NONE &&
         (memory.base == ZYDIS_REGISTER_RBP || memory.base == ZYDIS_REGISTER_RSP);
}

// Follows the register back through moves and spills, to where it is given a constant.
ModuleAddress last_value(StaticMemory& memory, const Listing& listing, ZydisRegister name) {
  std::optional<std::pair<ZydisRegister, int64_t>> spill;
  for (auto at = std::next(listing.instructions.rbegin()); at != listing.instructions.rend(); ++at) {
    const auto& [to, from] = std::tie(at->operands[0], at->operands[1]);
    const bool moves = at->is(ZYDIS_MNEMONIC_MOV);
    // What lies before may belong to another function.
    if (at->is(ZYDIS_MNEMONIC_RET)) return {};
    if (spill) {
      if (!is_local_variable(*at, 0) || std::pair(to.mem.base, to.mem.disp.value) != *spill) continue;
      if (!moves || from.type != ZYDIS_OPERAND_TYPE_REGISTER) return {};
      name = from.reg.value;
      spill.reset();
      continue;
    }
    if (at->is(ZYDIS_MNEMONIC_CALL) && !survives_calls(name)) return {};
    if (!at->writes(name)) continue;
    const auto relative = listing.relative_operand(*at, 1);
    if (relative && at->is(ZYDIS_MNEMONIC_LEA)) return *relative;
    if (!moves) return {};
    if (relative) return memory.pointer_at(*relative);
    if (at->has_immediate(1)) return {listing.start.module, from.imm.value.u};
    if (is_local_variable(*at, 1)) {
      spill = {from.mem.base, from.mem.disp.value};
    } else if (at->has_memory(1)) {
      return {};
    } else {
      name = from.reg.value;
    }
  }
  return {};
}

}  // namespace

CallSite read_call_site(StaticMemory& memory, ModuleAddress return_address) {
  if (return_address.module == nullptr) return {};
  const Listing listing = code_before(return_address);
  if (listing.instructions.empty() || !listing.instructions.back().is(ZYDIS_MNEMONIC_CALL)) return {};
  const Instruction& call = listing.instructions.back();
  CallSite site{.arguments = {last_value(memory, listing, ZYDIS_REGISTER_RDI),
                              last_value(memory, listing, ZYDIS_REGISTER_RSI)}};
  if (const auto target = call.branch_target()) {
    site.callee = listing.start + *target;
    site.callee_symbol = memory.symbol_at(slot_of_stub(site.callee));
  } else if (const auto slot = listing.relative_operand(call, 0)) {
    site.callee_symbol = memory.symbol_at(*slot);
  }
  return site;
}

}  // namespace allocprof::runtimes::d
