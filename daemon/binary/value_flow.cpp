#include "daemon/binary/value_flow.h"

#include <algorithm>
#include <bit>

namespace allocprof::binary {
namespace {

constexpr size_t kRaxNumber = 0, kRspNumber = 4, kRbpNumber = 5;
constexpr std::array<size_t, CallFlow::kArguments> kArgumentNumbers{7, 6, 2, 1, 8, 9};
// These bound the work on a hostile file. An unoptimised wrapper has a dozen variables.
constexpr size_t kMaxFlowSlots = 48;
constexpr size_t kMaxSelfPointers = 16;

std::optional<size_t> flow_register(ZydisRegister name) {
  const ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
  if (whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15) return whole - ZYDIS_REGISTER_RAX;
  if (whole >= ZYDIS_REGISTER_ZMM0 && whole <= ZYDIS_REGISTER_ZMM15)
    return 16 + (whole - ZYDIS_REGISTER_ZMM0);
  return std::nullopt;
}

// What is left of a value that is no longer a pointer.
FlowValue as_number(const FlowValue& value) {
  return {.parameters = value.parameters, .is_count = value.is_count};
}

FlowValue sum_of(FlowValue first, const FlowValue& second) {
  const auto amount = [](const FlowValue& pointer, const FlowValue& other) {
    return pointer.results != 0 || pointer.is_loaded ? other.parameters & CallFlow::kAnyParameter : 0;
  };
  const auto added = static_cast<uint8_t>(amount(first, second) | amount(second, first));
  first.merge(second);
  first.added |= added;
  first.is_stack = false;
  return first;
}

// The operations that leave a pointer within its block, whether to skip a header or to align it.
bool keeps_pointer(const Instruction& instruction) {
  return instruction.decoded.meta.category == ZYDIS_CATEGORY_CMOV ||
         instruction.decoded.meta.category == ZYDIS_CATEGORY_STRINGOP || instruction.operands[0].size > 64 ||
         instruction.is(ZYDIS_MNEMONIC_AND) || instruction.is(ZYDIS_MNEMONIC_OR) ||
         instruction.is(ZYDIS_MNEMONIC_INC) || instruction.is(ZYDIS_MNEMONIC_XCHG) ||
         instruction.is(ZYDIS_MNEMONIC_MOVHPS) || instruction.is(ZYDIS_MNEMONIC_MOVLHPS);
}

bool clears_register(const Instruction& instruction) {
  return (instruction.is(ZYDIS_MNEMONIC_XOR) || instruction.is(ZYDIS_MNEMONIC_PXOR) ||
          instruction.is(ZYDIS_MNEMONIC_XORPS)) &&
         instruction.operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER &&
         instruction.has_register(1, instruction.operands[0].reg.value);
}

void note_store(const FlowValue& address, const ZydisDecodedOperand& operand, const FlowValue& value,
                FlowEffects& effects) {
  effects.touched |= address.results | value.results;
  if (address.is_global) effects.kept |= value.results;
  if (value.is_loaded) effects.bumped |= value.added;
  for (CallSet left = value.results; left != 0; left &= left - 1)
    effects.carved[std::countr_zero(left)] |= value.added;
  const CallSet own = address.results & value.results;
  // A compiler may store two fields at once from a vector register.
  for (int64_t field = 0; own != 0 && field < operand.size / 8; field += 8) {
    const std::pair entry{operand.mem.disp.value + field, own};
    if (effects.self_pointers.size() < kMaxSelfPointers &&
        std::ranges::count(effects.self_pointers, entry) == 0)
      effects.self_pointers.push_back(entry);
  }
}

void note_dereference(const FlowValue& address, FlowEffects& effects) {
  const bool is_one_parameter = std::has_single_bit(address.parameters) && address.results == 0 &&
                                !address.is_loaded && !address.is_global;
  if (is_one_parameter) effects.dereferenced |= address.parameters & CallFlow::kAnyParameter;
}

}  // namespace

bool FlowValue::merge(const FlowValue& other) {
  const FlowValue before = *this;
  results |= other.results;
  parameters |= other.parameters;
  added |= other.added;
  is_loaded |= other.is_loaded;
  is_global |= other.is_global;
  is_count &= other.is_count;
  is_new |= other.is_new;
  return *this != before;
}

FlowState::FlowState() {
  for (size_t number = 0; number < kArgumentNumbers.size(); ++number)
    registers_[kArgumentNumbers[number]].parameters = static_cast<uint8_t>(1U << number);
  registers_[kRspNumber].is_stack = true;
}

const FlowValue& FlowState::argument(size_t number) const { return registers_[kArgumentNumbers[number]]; }

FlowValue FlowState::read_register(ZydisRegister name) {
  const auto number = flow_register(name);
  if (number == kRaxNumber) placed_ = 0;
  return number ? registers_[*number] : FlowValue{};
}

FlowValue FlowState::address_of(const ZydisDecodedOperand& operand) {
  FlowValue address = read_register(operand.mem.base);
  if (operand.mem.base == ZYDIS_REGISTER_RIP || operand.mem.base == ZYDIS_REGISTER_NONE)
    address.is_global = true;
  address.stack_offset += static_cast<uint32_t>(operand.mem.disp.value);
  if (operand.mem.index == ZYDIS_REGISTER_NONE) return address;
  const FlowValue index = read_register(operand.mem.index);
  return sum_of(address, operand.mem.scale > 1 ? as_number(index) : index);
}

FlowValue FlowState::load(const FlowValue& address) const {
  const auto slot = std::ranges::find(slots_, address.stack_offset, &std::pair<uint32_t, FlowValue>::first);
  return address.is_stack && slot != slots_.end() ? slot->second : FlowValue{};
}

void FlowState::store(const FlowValue& address, const FlowValue& value) {
  if (!address.is_stack) return;
  const auto slot = std::ranges::find(slots_, address.stack_offset, &std::pair<uint32_t, FlowValue>::first);
  if (slot != slots_.end()) {
    slot->second = value;
  } else if (slots_.size() < kMaxFlowSlots) {
    slots_.emplace_back(address.stack_offset, value);
  }
}

FlowValue FlowState::read(const ZydisDecodedOperand& operand, FlowEffects& effects) {
  FlowValue value;
  if (operand.type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
    value.is_count = operand.imm.value.s > 1;
  } else if (operand.type == ZYDIS_OPERAND_TYPE_REGISTER) {
    value = read_register(operand.reg.value);
  } else if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY) {
    const FlowValue address = address_of(operand);
    if (operand.mem.index == ZYDIS_REGISTER_NONE) note_dereference(address, effects);
    value = address.is_stack
                ? load(address)
                : FlowValue{.parameters = address.parameters != 0 ? CallFlow::kCallersData : uint8_t{0},
                            .is_loaded = true,
                            .is_global = address.is_global};
    for (const auto& [field, calls] : effects.self_pointers) {
      if (field == operand.mem.disp.value) value.results |= calls & address.results;
    }
  }
  return operand.size < 64 ? as_number(value) : value;
}

void FlowState::write(const ZydisDecodedOperand& operand, FlowValue value, FlowEffects& effects) {
  if (operand.size < 64) value = as_number(value);
  value.is_new = true;
  if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY) {
    const FlowValue address = address_of(operand);
    if (address.is_stack) return store(address, value);
    if (operand.mem.index == ZYDIS_REGISTER_NONE) note_dereference(address, effects);
    return note_store(address, operand, value, effects);
  }
  const auto number =
      operand.type == ZYDIS_OPERAND_TYPE_REGISTER ? flow_register(operand.reg.value) : std::nullopt;
  // Aligning the stack, or alloca, moves it by an unknown amount. Such a function has a frame pointer.
  if (!number || (number == kRspNumber && !value.is_stack)) return;
  registers_[*number] = value;
  if (number == kRaxNumber) placed_ = 0;
}

// Whatever an instruction writes is computed from all that it reads.
void FlowState::compute(const Instruction& instruction, FlowEffects& effects) {
  const auto operands = std::span(instruction.operands).first(instruction.decoded.operand_count);
  // A compiler may compute a pool's next and last addresses together.
  const bool adds = instruction.is(ZYDIS_MNEMONIC_PADDQ) || instruction.is(ZYDIS_MNEMONIC_VPADDQ);
  const bool fills_half = instruction.is(ZYDIS_MNEMONIC_MOVHPS) || instruction.is(ZYDIS_MNEMONIC_MOVLHPS);
  FlowValue value = fills_half ? read(operands[0], effects) : FlowValue{};
  for (const ZydisDecodedOperand& operand : operands) {
    if (!(operand.actions & (ZYDIS_OPERAND_ACTION_MASK_READ | ZYDIS_OPERAND_ACTION_CONDWRITE))) continue;
    if (adds) {
      value = sum_of(value, read(operand, effects));
    } else {
      value.merge(read(operand, effects));
    }
  }
  for (const ZydisDecodedOperand& operand : operands) {
    if (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
      write(operand, keeps_pointer(instruction) ? value : as_number(value), effects);
  }
}

void FlowState::step(const Instruction& instruction, FlowEffects& effects) {
  const ZydisDecodedOperand &first = instruction.operands[0], &second = instruction.operands[1];
  FlowValue& top = registers_[kRspNumber];
  switch (instruction.decoded.mnemonic) {
    case ZYDIS_MNEMONIC_NOP:
      return;
    case ZYDIS_MNEMONIC_MOV:
    case ZYDIS_MNEMONIC_MOVQ:
    case ZYDIS_MNEMONIC_VMOVQ:
    case ZYDIS_MNEMONIC_LEA: {
      const FlowValue value = instruction.is(ZYDIS_MNEMONIC_LEA) ? address_of(second) : read(second, effects);
      write(first, value, effects);
      if (instruction.has_register(0, ZYDIS_REGISTER_RAX)) placed_ = value.results;
      return;
    }
    case ZYDIS_MNEMONIC_PUSH: {
      const FlowValue value = read(first, effects);
      top.stack_offset -= 8;
      return store(top, value);
    }
    case ZYDIS_MNEMONIC_POP: {
      const FlowValue value = load(top);
      top.stack_offset += 8;
      return write(first, value, effects);
    }
    case ZYDIS_MNEMONIC_LEAVE:
      top.stack_offset = registers_[kRbpNumber].stack_offset + 8;
      return;
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_SUB: {
      const bool adds = instruction.is(ZYDIS_MNEMONIC_ADD);
      FlowValue value = read(first, effects);
      const FlowValue other = read(second, effects);
      if (instruction.has_immediate(1)) {
        value.stack_offset += static_cast<uint32_t>(adds ? second.imm.value.u : -second.imm.value.u);
      } else {
        value = sum_of(value, adds ? other : as_number(other));
        if (!adds && other.results != 0) value = as_number(value);
      }
      return write(first, value, effects);
    }
    default:
      return clears_register(instruction) ? write(first, {}, effects) : compute(instruction, effects);
  }
}

void FlowState::call(const FlowValue& result, FlowEffects& effects) {
  for (const size_t number : kArgumentNumbers) {
    if (registers_[number].is_new) effects.touched |= registers_[number].results;
    registers_[number].is_new = false;
  }
  registers_[kRaxNumber] = result;
  placed_ = 0;
}

bool FlowState::merge(const FlowState& other) {
  bool has_changed = (other.placed_ & ~placed_) != 0;
  placed_ |= other.placed_;
  for (size_t number = 0; number < registers_.size(); ++number)
    has_changed |= registers_[number].merge(other.registers_[number]);
  for (const auto& [offset, value] : other.slots_) {
    const auto slot = std::ranges::find(slots_, offset, &std::pair<uint32_t, FlowValue>::first);
    if (slot != slots_.end()) {
      has_changed |= slot->second.merge(value);
    } else if (slots_.size() < kMaxFlowSlots) {
      slots_.emplace_back(offset, value);
      has_changed = true;
    }
  }
  return has_changed;
}

}  // namespace allocprof::binary
