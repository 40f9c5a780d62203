#include "daemon/binary/exits.h"

#include <algorithm>

namespace allocprof::binary {
namespace {

// The first bounds the time spent on one function. The second bounds the uprobes, since each exit takes one.
constexpr size_t kMaxWalkedInstructions = 50'000;
constexpr size_t kMaxExits = 256;

// A switch indexes a table of addresses, or adds an entry to the table's own address just before it jumps.
bool is_switch(const Instruction& jump, bool follows_addition) {
  if (jump.has_memory(0)) return jump.operands[0].mem.index != ZYDIS_REGISTER_NONE;
  return follows_addition;
}

}  // namespace

struct ExitFinder::Walk {
  const Symbol& function;
  std::vector<uint64_t> pending;
  Exits exits;
  int steps_since_addition = 100;  // It starts too high to suggest a switch.
  bool was_swept = false;
};

ExitFinder::ExitFinder(const ElfFile& file)
    : file_(file), unwind_table_(file, UnwindTable::Format::kEhFrame) {}

// The result's `offset` is its address, so that branch targets are addresses too.
std::optional<Instruction> ExitFinder::instruction_at(uint64_t address) const {
  const auto offset = file_.offset_of_address(address);
  if (!offset || *offset >= file_.size() || file_.address_of_code_offset(*offset) != address)
    return std::nullopt;
  const auto code =
      file_.read_at_offset(*offset, std::min<uint64_t>(ZYDIS_MAX_INSTRUCTION_LENGTH, file_.size() - *offset));
  auto instruction = code ? decode(*code, 0) : std::nullopt;
  if (instruction) instruction->offset = address;
  return instruction;
}

std::optional<Instruction> ExitFinder::first_action(uint64_t address) const {
  const auto first = instruction_at(address);
  return first && first->is(ZYDIS_MNEMONIC_ENDBR64) ? instruction_at(first->next()) : first;
}

std::optional<std::string> ExitFinder::slot_name(const Instruction& instruction) {
  if (!instruction.has_memory(0) || instruction.operands[0].mem.base != ZYDIS_REGISTER_RIP)
    return std::nullopt;
  if (!slots_) {
    slots_.emplace();
    for (Relocation& slot : file_.find_relocations({})) {
      if (slot.kind != Relocation::Kind::kAbsolute) slots_->emplace(slot.address, std::move(slot.name));
    }
  }
  const auto slot = slots_->find(instruction.next() + instruction.operands[0].mem.disp.value);
  return slot == slots_->end() ? std::nullopt : std::optional(slot->second);
}

std::optional<std::string> ExitFinder::import_name(const Instruction& branch) {
  const auto target = branch.branch_target();
  if (!target) return slot_name(branch);
  const auto stub = first_action(*target);
  return stub && stub->is(ZYDIS_MNEMONIC_JMP) ? slot_name(*stub) : std::nullopt;
}

std::optional<uint64_t> ExitFinder::definition_of(const std::string& name) const {
  const auto symbols = file_.find_symbols({name});
  if (symbols.empty() || !symbols[0].is_function || !symbols[0].is_exported) return std::nullopt;
  return symbols[0].address;
}

std::optional<uint64_t> ExitFinder::forwards_to(uint64_t address) {
  const auto jump = first_action(address);
  if (!jump || !jump->is(ZYDIS_MNEMONIC_JMP)) return std::nullopt;
  const auto name = import_name(*jump);
  return name ? definition_of(*name) : jump->branch_target();
}

// A call that never returns may end its function, and what follows it need not be code.
bool ExitFinder::is_inside_function(uint64_t after_call, uint64_t call) const {
  const auto before = unwind_table_.find(call);
  if (!before) return file_.read(after_call, 2) != std::vector<uint8_t>{0, 0};
  const auto after = unwind_table_.find(after_call);
  return after && after->function_start == before->function_start;
}

void ExitFinder::follow_jump(const Instruction& jump, Walk& walk) {
  if (const auto name = import_name(jump)) {
    walk.exits.imports.insert(*name);
    if (const auto definition = definition_of(*name)) {
      walk.pending.push_back(*definition);
    } else if (jump.is(ZYDIS_MNEMONIC_JMP)) {
      walk.exits.jumps_out.insert(jump.offset);
    }
  } else if (const auto target = jump.branch_target()) {
    walk.exits.jump_targets.insert(*target);
    walk.pending.push_back(*target);
  } else if (jump.offset - walk.function.address >= walk.function.size ||
             !is_switch(jump, walk.steps_since_addition <= 3)) {
    walk.exits.jumps_through_pointer = true;
  } else if (!std::exchange(walk.was_swept, true)) {
    // The jump table is not read, so any instruction of the function may be one of the switch's cases.
    for (auto next = instruction_at(walk.function.address);
         next && next->offset - walk.function.address < walk.function.size &&
         walk.pending.size() <= kMaxWalkedInstructions;
         next = instruction_at(next->next())) {
      if (!next->is(ZYDIS_MNEMONIC_NOP)) walk.pending.push_back(next->offset);
    }
  }
}

void ExitFinder::visit(const Instruction& instruction, Walk& walk) {
  walk.steps_since_addition = instruction.is(ZYDIS_MNEMONIC_ADD) ? 0 : walk.steps_since_addition + 1;
  switch (instruction.decoded.meta.category) {
    case ZYDIS_CATEGORY_RET:
      walk.exits.returns.insert(instruction.offset);
      return;
    case ZYDIS_CATEGORY_UNCOND_BR:
      return follow_jump(instruction, walk);
    case ZYDIS_CATEGORY_COND_BR:
      follow_jump(instruction, walk);
      break;
    case ZYDIS_CATEGORY_CALL:
      if (const auto name = import_name(instruction)) {
        walk.exits.imports.insert(*name);
      } else if (const auto callee = instruction.branch_target()) {
        walk.exits.callees.insert(*callee);
      }
      if (!is_inside_function(instruction.next(), instruction.offset)) return;
      break;
    default:
      if (instruction.is_trap()) return;
  }
  walk.pending.push_back(instruction.next());
}

Result<Exits> ExitFinder::find(const Symbol& function) {
  Walk walk{function, {function.address}};
  std::set<uint64_t> seen;
  while (!walk.pending.empty()) {
    const uint64_t address = walk.pending.back();
    walk.pending.pop_back();
    if (!seen.insert(address).second) continue;
    const auto instruction = instruction_at(address);
    if (!instruction) return fail("it leads to bytes that are not instructions", ELIBBAD);
    visit(*instruction, walk);
    if (seen.size() > kMaxWalkedInstructions ||
        walk.exits.returns.size() + walk.exits.jumps_out.size() > kMaxExits)
      return fail("it has more than 50,000 instructions or 256 exits", E2BIG);
  }
  return std::move(walk.exits);
}

}  // namespace allocprof::binary
