#include "daemon/binary/instruction.h"

#include <algorithm>

namespace allocprof::binary {
namespace {

template <class Matches>
bool writes_operand(const Instruction& instruction, Matches matches) {
  return std::ranges::any_of(std::span(instruction.operands).first(instruction.decoded.operand_count),
                             [&](const ZydisDecodedOperand& operand) {
                               return (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) && matches(operand);
                             });
}

}  // namespace

bool Instruction::writes(ZydisRegister name) const {
  return writes_operand(*this, [&](const ZydisDecodedOperand& operand) {
    return operand.type == ZYDIS_OPERAND_TYPE_REGISTER &&
           (operand.reg.value == name ||
            ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand.reg.value) == name);
  });
}

bool Instruction::writes_outside_stack() const {
  return writes_operand(*this, [](const ZydisDecodedOperand& operand) {
    return operand.type == ZYDIS_OPERAND_TYPE_MEMORY && operand.mem.base != ZYDIS_REGISTER_RSP;
  });
}

std::optional<Instruction> decode(std::span<const uint8_t> code, size_t offset) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  Instruction instruction{offset};
  if (offset >= code.size() ||
      ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, &code[offset], code.size() - offset, &instruction.decoded,
                                         instruction.operands.data()))) {
    return std::nullopt;
  }
  return instruction;
}

}  // namespace allocprof::binary
