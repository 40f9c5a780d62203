#include "daemon/binary/call_flows.h"

#include <algorithm>

#include "daemon/binary/code_rules.h"

namespace allocprof::binary {
namespace {

// The largest real wrappers, which are whole pool allocators, have about 1 KiB of optimised code. Longer
// functions are not followed, which keeps naming fast.
constexpr uint64_t kMaxWrapperBytes = 3072;
// A wrapper's helper, which rounds a size or fills in a header, is shorter still.
constexpr uint64_t kMaxHelperBytes = 384;
// This bounds the memory for one file. What is forgotten is only read again.
constexpr size_t kMaxRememberedFlows = 20'000;

Callee callee_named(std::string_view name) {
  if (name.starts_with("_Znwm") || name.starts_with("_Znam")) return {.is_allocator = true, .sizes = 1};
  constexpr auto kSizeArguments =
      std::to_array<std::pair<std::string_view, uint8_t>>({{"malloc", 1},
                                                           {"mallocx", 1},
                                                           {"valloc", 1},
                                                           {"pvalloc", 1},
                                                           {"calloc", 3},
                                                           {"realloc", 2},
                                                           {"rallocx", 2},
                                                           {"reallocarray", 6},
                                                           {"memalign", 2},
                                                           {"aligned_alloc", 2},
                                                           {"posix_memalign", 4}});
  for (const std::string_view prefix : {"je_", "tc_", "mi_", "__libc_"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  for (const auto& [known, sizes] : kSizeArguments) {
    if (name == known)
      return {.is_allocator = true, .stores_result = name == "posix_memalign", .sizes = sizes};
  }
  if (name.starts_with("__") && name.ends_with("_chk") && name.size() > 6)
    name = name.substr(2, name.size() - 6);
  // The slots with no name are those of string functions that are chosen at load time.
  constexpr std::array<std::string_view, 7> kReturnFirst{"",       "memset",  "memcpy", "memmove",
                                                         "strcpy", "strncpy", "strcat"};
  return {.returned_pointers = static_cast<uint8_t>(std::ranges::count(kReturnFirst, name))};
}

bool reads_all_of_rax(const Instruction& instruction) {
  const auto operands = std::span(instruction.operands).first(instruction.decoded.operand_count);
  return !instruction.is(ZYDIS_MNEMONIC_NOP) &&
         std::ranges::any_of(operands, [](const ZydisDecodedOperand& operand) {
           if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY)
             return operand.mem.base == ZYDIS_REGISTER_RAX || operand.mem.index == ZYDIS_REGISTER_RAX;
           return operand.type == ZYDIS_OPERAND_TYPE_REGISTER && operand.reg.value == ZYDIS_REGISTER_RAX &&
                  (operand.actions & ZYDIS_OPERAND_ACTION_MASK_READ) != 0;
         });
}

}  // namespace

CallFlowReader::CallFlowReader(std::shared_ptr<const ElfFile> file)
    : file_(std::move(file)), unwind_table_(*file_, UnwindTable::Format::kEhFrame) {}

std::optional<Instruction> CallFlowReader::instruction_at(uint64_t address) const {
  const auto offset = file_->offset_of_address(address);
  if (!offset || *offset >= file_->size()) return std::nullopt;
  const auto code = file_->read_at_offset(
      *offset, std::min<uint64_t>(ZYDIS_MAX_INSTRUCTION_LENGTH, file_->size() - *offset));
  auto instruction = code ? decode(*code, 0) : std::nullopt;
  if (instruction) instruction->offset = address;
  return instruction;
}

// The next call overwrites rax, so a result is taken from it within a few instructions.
bool CallFlowReader::uses_result(uint64_t return_address) const {
  constexpr int kMaxInstructions = 16;
  auto next = instruction_at(return_address);
  for (int count = 0; next && count < kMaxInstructions; ++count) {
    if (reads_all_of_rax(*next)) return true;
    if (next->writes(ZYDIS_REGISTER_RAX) || next->is(ZYDIS_MNEMONIC_CALL) || next->is(ZYDIS_MNEMONIC_RET) ||
        next->is_trap())
      return false;
    next = instruction_at(next->is(ZYDIS_MNEMONIC_JMP) ? next->branch_target().value_or(0) : next->next());
  }
  return false;
}

Callee CallFlowReader::callee_in_slot(const Instruction& branch) {
  if (!imports_) {
    imports_.emplace();
    for (Relocation& slot : file_->find_relocations({})) {
      if (slot.kind != Relocation::Kind::kAbsolute) imports_->emplace(slot.address, std::move(slot.name));
    }
  }
  const uint64_t slot = branch.next() + branch.operands[0].mem.disp.value;
  const auto import = imports_->find(slot);
  Callee callee;
  if (import != imports_->end()) {
    callee = callee_named(import->second);
  } else if (branch.is(ZYDIS_MNEMONIC_JMP)) {
    callee = callee_named("");
  }
  callee.address = slot;
  return callee;
}

Callee CallFlowReader::callee_of(const Instruction& branch, bool may_follow) {
  const auto goes_through_slot = [](const Instruction& one) {
    return one.has_memory(0) && one.operands[0].mem.base == ZYDIS_REGISTER_RIP;
  };
  const auto target = branch.branch_target();
  if (!target) return goes_through_slot(branch) ? callee_in_slot(branch) : Callee{};
  if (const auto known = callees_.find(*target); may_follow && known != callees_.end()) return known->second;
  auto first = instruction_at(*target);
  if (first && first->is(ZYDIS_MNEMONIC_ENDBR64)) first = instruction_at(first->next());
  if (first && first->is(ZYDIS_MNEMONIC_JMP) && goes_through_slot(*first)) return callee_in_slot(*first);
  if (!may_follow) return {.address = *target};
  const auto rule = unwind_table_.find(*target);
  const bool is_helper = rule && rule->function_start == *target && rule->function_size <= kMaxHelperBytes;
  Callee callee = is_helper ? follow({*target, *target + rule->function_size}, false).as_callee : Callee{};
  callee.address = *target;
  return callees_[*target] = callee;
}

FunctionFlow CallFlowReader::follow(AddressRange function, bool with_callees) {
  const auto code = file_->read(function.start, function.end - function.start);
  if (!code) return {};
  return follow_function(*code, function.start,
                         [&](const Instruction& branch) { return callee_of(branch, with_callees); });
}

CallFlow CallFlowReader::find(uint64_t file_offset) {
  const auto address = file_->address_of_code_offset(file_offset);
  const auto rule = address ? unwind_table_.find(*address) : std::nullopt;
  if (!address || !rule || !follows_call(*file_, *address + 1)) return {};
  if (functions_.size() + callees_.size() > kMaxRememberedFlows) {
    functions_.clear();
    callees_.clear();
  }
  CallFlow flow;
  if (rule->function_size <= kMaxWrapperBytes) {
    const auto [function, is_new] = functions_.try_emplace(rule->function_start);
    if (is_new)
      function->second = follow({rule->function_start, rule->function_start + rule->function_size}, true);
    if (const auto call = function->second.calls.find(*address + 1); call != function->second.calls.end())
      flow = call->second;
  }
  flow.flags |= CallFlow::kIsKnown;
  if (uses_result(*address + 1)) flow.flags |= CallFlow::kUsesResult;
  flow.offset_in_function = static_cast<uint32_t>(*address - rule->function_start);
  return flow;
}

}  // namespace allocprof::binary
