#include "daemon/runtimes/ocaml/header_formula.h"

#include "bpf/runtimes/ocaml/ocaml_events.h"

namespace allocprof::runtimes::ocaml {
namespace {

constexpr uint32_t kRegisterCount = 16;

// A formula has a factor for each register, and then a constant. Small blocks' headers fit in 32 bits.
using Sum = std::optional<std::array<uint32_t, kRegisterCount + 1>>;

Sum constant_sum(uint64_t value) {
  Sum sum(std::in_place);
  sum->back() = static_cast<uint32_t>(value);
  return sum;
}

Sum add_multiple(Sum sum, const Sum& other, uint32_t factor) {
  if (!sum || !other) return std::nullopt;
  for (size_t i = 0; i < sum->size(); i++) (*sum)[i] += (*other)[i] * factor;
  return sum;
}

class SymbolicRegisters {
 public:
  SymbolicRegisters() {
    for (uint32_t number = 0; number < kRegisterCount; number++) sums_[number].emplace()[number] = 1;
  }

  Sum value_of(const ZydisDecodedOperand& operand) const {
    if (operand.type == ZYDIS_OPERAND_TYPE_IMMEDIATE) return constant_sum(operand.imm.value.u);
    return operand.type == ZYDIS_OPERAND_TYPE_REGISTER ? value_of(operand.reg.value) : std::nullopt;
  }

  void run(const binary::Instruction& step) {
    const Sum result = result_of(step);
    for (uint32_t number = 0; number < kRegisterCount; number++) {
      if (step.writes(ZydisRegisterEncode(ZYDIS_REGCLASS_GPR64, static_cast<uint8_t>(number))))
        sums_[number] = step.operands[0].size >= 32 ? result : std::nullopt;
    }
  }

 private:
  Sum value_of(ZydisRegister name) const {
    if (name == ZYDIS_REGISTER_NONE) return constant_sum(0);
    const ZydisRegisterClass kind = ZydisRegisterGetClass(name);
    if (kind != ZYDIS_REGCLASS_GPR64 && kind != ZYDIS_REGCLASS_GPR32) return std::nullopt;
    return sums_[ZydisRegisterGetId(name)];
  }

  Sum result_of(const binary::Instruction& step) const {
    const ZydisDecodedOperand &to = step.operands[0], &from = step.operands[1];
    switch (step.decoded.mnemonic) {
      case ZYDIS_MNEMONIC_MOV:
      case ZYDIS_MNEMONIC_MOVSXD:
        return value_of(from);
      case ZYDIS_MNEMONIC_ADD:
        return add_multiple(value_of(to), value_of(from), 1);
      case ZYDIS_MNEMONIC_SHL:
        if (!step.has_immediate(1) || from.imm.value.u >= 32) return std::nullopt;
        return add_multiple(constant_sum(0), value_of(to), 1U << from.imm.value.u);
      case ZYDIS_MNEMONIC_LEA:
        return add_multiple(add_multiple(constant_sum(from.mem.disp.value), value_of(from.mem.base), 1),
                            value_of(from.mem.index), from.mem.scale);
      default:
        return std::nullopt;
    }
  }

  std::array<Sum, kRegisterCount> sums_;
};

}  // namespace

std::optional<std::array<uint64_t, AP_PROBE_PARAMETERS>> header_formula(
    const std::vector<binary::Instruction>& path) {
  // A header has a size and a tag, so it depends on two registers at most.
  constexpr size_t kMostTerms = 2;
  SymbolicRegisters registers;
  for (const binary::Instruction& step : path) {
    if (!step.writes_outside_stack()) {
      registers.run(step);
      continue;
    }
    const Sum header = step.is(ZYDIS_MNEMONIC_MOV) ? registers.value_of(step.operands[1]) : std::nullopt;
    if (!header || step.operands[0].mem.disp.value != 0) return std::nullopt;
    std::array<uint64_t, AP_PROBE_PARAMETERS> formula = {header->back()};
    size_t terms = 0;
    for (uint32_t number = 0; number < kRegisterCount; number++) {
      if ((*header)[number] == 0) continue;
      if (++terms > kMostTerms) return std::nullopt;
      formula[terms] = ap_ocaml_term(number, (*header)[number]);
    }
    return formula;
  }
  return std::nullopt;
}

}  // namespace allocprof::runtimes::ocaml
