#include "daemon/binary/code_rules.h"

#include <algorithm>
#include <deque>
#include <set>

#include "daemon/binary/instruction.h"

namespace allocprof::binary {
namespace {

// Each instruction costs a read of the file while events wait, so a search that finds no return gives up.
constexpr size_t kMaxFollowedInstructions = 1024;
// A path to a return pushes little but a call's arguments, and each branch copies the list of pushes.
constexpr size_t kMaxFollowedPushes = 32;
// In the order of kCalleeSaved.
constexpr std::array kCalleeSavedNames = {ZYDIS_REGISTER_RBX, ZYDIS_REGISTER_RBP, ZYDIS_REGISTER_R12,
                                          ZYDIS_REGISTER_R13, ZYDIS_REGISTER_R14, ZYDIS_REGISTER_R15};
constexpr size_t kRbpIndex = 1;

// An address, in terms of rsp or rbp as they were where the walk began.
struct StackAddress {
  Register base = kRsp;
  int64_t offset = 0;
  bool operator==(const StackAddress&) const = default;
};

std::optional<StackAddress> moved(std::optional<StackAddress> place, int64_t distance) {
  if (place) place->offset += distance;
  return place;
}

// What a callee-saved register holds.
struct SavedValue {
  RegisterRule::Kind kind = RegisterRule::Kind::kUnchanged;
  StackAddress loaded_from;
};

// The effect of the instructions on one path.
class PathState {
 public:
  // The caller handles branches; this takes any other instruction.
  void execute(const Instruction& instruction) {
    const bool sets_sp = instruction.has_register(0, ZYDIS_REGISTER_RSP);
    if (instruction.is(ZYDIS_MNEMONIC_PUSH)) return push(instruction);
    if (instruction.is(ZYDIS_MNEMONIC_POP) && !sets_sp) return pop(first_operand_index(instruction));
    if (instruction.is(ZYDIS_MNEMONIC_LEAVE)) {
      sp_ = value_of(ZYDIS_REGISTER_RBP);
      return pop(kRbpIndex);
    }
    if (const auto index = first_operand_index(instruction);
        index && instruction.is(ZYDIS_MNEMONIC_MOV) && instruction.has_memory(1)) {
      return load(*index, address_of(instruction.operands[1]));
    }
    if (instruction.writes(ZYDIS_REGISTER_RSP)) sp_ = sets_sp ? new_stack_pointer(instruction) : std::nullopt;
    for (size_t index = 0; index < held_.size(); ++index) {
      if (instruction.writes(kCalleeSavedNames[index])) load(index, std::nullopt);
    }
  }

  std::optional<UnwindRule> rule_at_return() const {
    using enum RegisterRule::Kind;
    if (!sp_ || sp_->offset < 0) return std::nullopt;
    UnwindRule rule{sp_->base, sp_->offset + 8};
    rule.registers[kRip] = {kSavedAtOffset, -8};
    for (size_t index = 0; index < held_.size(); ++index) {
      const auto& [kind, place] = held_[index];
      const bool is_lost = kind == kSavedAtOffset && place.base != sp_->base;
      rule.registers[kCalleeSaved[index]] = {is_lost ? kUndefined : kind, place.offset - rule.cfa_offset};
    }
    return rule;
  }

 private:
  static std::optional<size_t> first_operand_index(const Instruction& instruction) {
    for (size_t index = 0; index < kCalleeSavedNames.size(); ++index) {
      if (instruction.has_register(0, kCalleeSavedNames[index])) return index;
    }
    return std::nullopt;
  }
  std::optional<StackAddress> value_of(ZydisRegister name) const {
    if (name == ZYDIS_REGISTER_RSP) return sp_;
    const bool is_first_rbp =
        name == ZYDIS_REGISTER_RBP && held_[kRbpIndex].kind == RegisterRule::Kind::kUnchanged;
    return is_first_rbp ? std::optional(StackAddress{kRbp}) : std::nullopt;
  }
  std::optional<StackAddress> address_of(const ZydisDecodedOperand& operand) const {
    if (operand.mem.index != ZYDIS_REGISTER_NONE) return std::nullopt;
    return moved(value_of(operand.mem.base), operand.mem.disp.value);
  }
  std::optional<StackAddress> new_stack_pointer(const Instruction& instruction) const {
    const ZydisDecodedOperand& source = instruction.operands[1];
    if (instruction.is(ZYDIS_MNEMONIC_LEA)) return address_of(source);
    if (instruction.is(ZYDIS_MNEMONIC_MOV) && instruction.has_register(1, ZYDIS_REGISTER_RBP)) {
      return value_of(ZYDIS_REGISTER_RBP);
    }
    if (!instruction.has_immediate(1)) return std::nullopt;
    if (instruction.is(ZYDIS_MNEMONIC_ADD)) return moved(sp_, source.imm.value.s);
    if (instruction.is(ZYDIS_MNEMONIC_SUB)) return moved(sp_, -source.imm.value.s);
    return std::nullopt;
  }

  void push(const Instruction& instruction) {
    sp_ = pushed_.size() < kMaxFollowedPushes ? moved(sp_, -8) : std::nullopt;
    if (!sp_) return;
    const auto index = first_operand_index(instruction);
    pushed_.push_back({*sp_, index, index ? held_[*index] : SavedValue{}});
  }
  void pop(std::optional<size_t> index) {
    if (index) load(*index, sp_);
    sp_ = moved(sp_, 8);
  }
  void load(size_t index, std::optional<StackAddress> place) {
    held_[index] = {place ? RegisterRule::Kind::kSavedAtOffset : RegisterRule::Kind::kUndefined,
                    place.value_or(StackAddress{})};
    for (const Pushed& pushed : pushed_) {
      if (pushed.place == place)
        held_[index] = pushed.index == index ? pushed.held : SavedValue{RegisterRule::Kind::kUndefined};
    }
  }

  struct Pushed {
    StackAddress place;
    std::optional<size_t> index;
    SavedValue held;
  };
  std::optional<StackAddress> sp_ = StackAddress{};
  std::array<SavedValue, kCalleeSaved.size()> held_;
  std::vector<Pushed> pushed_;
};

std::optional<Instruction> decode_at(const ElfFile& file, uint64_t address) {
  const auto offset = file.offset_of_address(address);
  if (!offset || *offset >= file.size()) return std::nullopt;
  const auto code =
      file.read_at_offset(*offset, std::min<uint64_t>(ZYDIS_MAX_INSTRUCTION_LENGTH, file.size() - *offset));
  return code ? decode(*code, 0) : std::nullopt;
}

// After a call, these are signs that it never returns and that another function follows.
bool separates_functions(const Instruction& instruction) {
  return instruction.is(ZYDIS_MNEMONIC_ENDBR64) ||
         (instruction.is(ZYDIS_MNEMONIC_NOP) && instruction.decoded.length > 1);
}

bool leaves_function(const Instruction& instruction) {
  const bool is_tail_call_through_got = instruction.is(ZYDIS_MNEMONIC_JMP) && instruction.has_memory(0) &&
                                        instruction.operands[0].mem.base == ZYDIS_REGISTER_RIP;
  return is_tail_call_through_got || (instruction.is(ZYDIS_MNEMONIC_RET) && !instruction.has_immediate(0));
}

}  // namespace

bool follows_call(const ElfFile& file, uint64_t address) {
  constexpr size_t kLongestCall = 7;  // Without prefixes.
  const auto code = file.read(address - kLongestCall, kLongestCall);
  for (size_t start = 0; code && start < kLongestCall; ++start) {
    const auto instruction = decode(*code, start);
    if (instruction && instruction->is(ZYDIS_MNEMONIC_CALL) && instruction->next() == kLongestCall)
      return true;
  }
  return false;
}

std::optional<UnwindRule> signal_return_rule(const ElfFile& file, uint64_t address) {
  // mov $SYS_rt_sigreturn, %rax; syscall
  const std::vector<uint8_t> sigreturn = {0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05};
  if (file.read(address, sigreturn.size()) != sigreturn) return std::nullopt;
  // The stack pointer is at a ucontext_t, which holds the registers from this offset, in this order.
  int64_t offset = 40;
  UnwindRule rule{kRsp, 0};
  for (const int number : {8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16}) {
    rule.registers[number] = {RegisterRule::Kind::kSavedAtOffset, offset};
    offset += 8;
  }
  rule.is_signal_frame = true;
  return rule;
}

std::optional<UnwindRule> rule_from_epilogue(const ElfFile& file, uint64_t address, bool is_return_address) {
  struct Path {
    uint64_t address = 0;
    bool is_after_call = false;
    PathState state;
  };
  // Any call may be one that never returns, so the paths that pass the fewest are tried first.
  std::deque<Path> paths{{address, is_return_address}};
  std::set<uint64_t> visited;
  while (!paths.empty() && visited.size() < kMaxFollowedInstructions) {
    auto [at, is_after_call, state] = std::move(paths.front());
    paths.pop_front();
    const auto instruction = visited.insert(at).second ? decode_at(file, at) : std::nullopt;
    if (!instruction || instruction->is_trap() || (is_after_call && separates_functions(*instruction)))
      continue;

    const uint64_t next = at + instruction->next();
    if (leaves_function(*instruction)) {
      auto rule = state.rule_at_return();
      // Calls are made on an aligned stack; a path that ran on into the next function is off by a word.
      if (rule && (!is_return_address || rule->cfa_register != kRsp || rule->cfa_offset % 16 == 0))
        return rule;
    } else if (instruction->is(ZYDIS_MNEMONIC_CALL)) {
      paths.push_back({next, true, std::move(state)});
    } else if (const auto target = instruction->branch_target()) {
      paths.push_front({at + *target, false, state});
      if (!instruction->is(ZYDIS_MNEMONIC_JMP)) paths.push_front({next, false, std::move(state)});
    } else if (!instruction->is(ZYDIS_MNEMONIC_JMP) && !instruction->is(ZYDIS_MNEMONIC_RET)) {
      state.execute(*instruction);
      paths.push_front({next, false, std::move(state)});
    }
  }
  return std::nullopt;
}

}  // namespace allocprof::binary
