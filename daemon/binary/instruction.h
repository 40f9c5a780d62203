// One x86-64 instruction as Zydis decodes it, with the questions that the code analyses ask of it: choosing
// where to probe, finding a function's exits, and unwinding without tables.
#pragma once

#include <Zydis/Zydis.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>

namespace allocprof::binary {

struct Instruction {
  size_t offset = 0;  // In the code that it was decoded from.
  ZydisDecodedInstruction decoded{};
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands{};

  size_t next() const { return offset + decoded.length; }
  bool is(ZydisMnemonic mnemonic) const { return decoded.mnemonic == mnemonic; }
  bool has_register(size_t operand, ZydisRegister name) const {
    return operands[operand].type == ZYDIS_OPERAND_TYPE_REGISTER && operands[operand].reg.value == name;
  }
  bool has_immediate(size_t operand) const { return operands[operand].type == ZYDIS_OPERAND_TYPE_IMMEDIATE; }
  bool has_memory(size_t operand) const { return operands[operand].type == ZYDIS_OPERAND_TYPE_MEMORY; }
  bool is_trap() const { return is(ZYDIS_MNEMONIC_UD2) || is(ZYDIS_MNEMONIC_HLT) || is(ZYDIS_MNEMONIC_INT3); }
  std::optional<size_t> branch_target() const {
    if (!decoded.raw.imm[0].is_relative) return std::nullopt;
    return next() + decoded.raw.imm[0].value.u;
  }
  // Tells whether it changes any part of this 64-bit register, as an operand or implicitly.
  bool writes(ZydisRegister name) const;
  bool writes_outside_stack() const;
};

std::optional<Instruction> decode(std::span<const uint8_t> code, size_t offset);

}  // namespace allocprof::binary
