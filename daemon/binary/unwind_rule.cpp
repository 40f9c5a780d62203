#include "daemon/binary/unwind_rule.h"

#include <dwarf.h>

#include "daemon/binary/byte_reader.h"

namespace allocprof::binary {
namespace {

// An expression can branch backwards, so it could otherwise run for ever.
constexpr int kMaxExpressionSteps = 256;

std::optional<uint64_t> read_constant(uint8_t op, ByteReader& reader) {
  if (op >= DW_OP_lit0 && op <= DW_OP_lit31) return op - DW_OP_lit0;
  switch (op) {
    case DW_OP_const1u:
      return reader.read<uint8_t>();
    case DW_OP_const1s:
      return reader.read<int8_t>();
    case DW_OP_const2u:
      return reader.read<uint16_t>();
    case DW_OP_const2s:
      return reader.read<int16_t>();
    case DW_OP_const4u:
      return reader.read<uint32_t>();
    case DW_OP_const4s:
      return reader.read<int32_t>();
    case DW_OP_const8u:
    case DW_OP_const8s:
      return reader.read<uint64_t>();
    case DW_OP_constu:
      return reader.uleb();
    case DW_OP_consts:
      return reader.sleb();
    default:
      return std::nullopt;
  }
}

std::optional<uint64_t> combine(uint8_t op, uint64_t left, uint64_t right) {
  const auto order = static_cast<int64_t>(left) <=> static_cast<int64_t>(right);
  switch (op) {
    case DW_OP_and:
      return left & right;
    case DW_OP_or:
      return left | right;
    case DW_OP_xor:
      return left ^ right;
    case DW_OP_plus:
      return left + right;
    case DW_OP_minus:
      return left - right;
    case DW_OP_mul:
      return left * right;
    case DW_OP_shl:
      return right < 64 ? left << right : 0;
    case DW_OP_shr:
      return right < 64 ? left >> right : 0;
    case DW_OP_shra:
      return static_cast<int64_t>(left) >> std::min<uint64_t>(right, 63);
    case DW_OP_eq:
      return order == 0;
    case DW_OP_ne:
      return order != 0;
    case DW_OP_lt:
      return order < 0;
    case DW_OP_le:
      return order <= 0;
    case DW_OP_gt:
      return order > 0;
    case DW_OP_ge:
      return order >= 0;
    default:
      return std::nullopt;
  }
}

// The stack of a DWARF expression. An overflow or underflow marks it as bad, and the expression then has no
// value.
class ValueStack {
 public:
  bool ok() const { return ok_; }
  void push(std::optional<uint64_t> value) {
    ok_ = ok_ && value && size_ < values_.size();
    if (ok_) values_[size_++] = *value;
  }
  uint64_t peek(size_t depth) {
    ok_ = ok_ && depth < size_;
    return ok_ ? values_[size_ - 1 - depth] : 0;
  }
  uint64_t pop() {
    const uint64_t value = peek(0);
    if (ok_) --size_;
    return value;
  }

 private:
  std::array<uint64_t, 32> values_{};
  size_t size_ = 0;
  bool ok_ = true;
};

std::optional<uint64_t> plus(std::optional<uint64_t> base, int64_t offset) {
  return base ? std::optional(*base + offset) : std::nullopt;
}

}  // namespace

std::optional<uint64_t> evaluate(std::span<const uint8_t> expression, std::optional<uint64_t> pushed,
                                 const Registers& registers, const ReadWord& read_word) {
  ValueStack stack;
  if (pushed) stack.push(pushed);
  ByteReader reader(expression);
  for (int step = 0; reader.remaining() > 0 && stack.ok(); ++step) {
    if (step == kMaxExpressionSteps) return std::nullopt;
    const auto op = reader.read<uint8_t>();
    if (const auto constant = read_constant(op, reader)) {
      stack.push(constant);
      continue;
    }
    if ((op >= DW_OP_breg0 && op <= DW_OP_breg31) || op == DW_OP_bregx) {
      const uint64_t number = op == DW_OP_bregx ? reader.uleb() : op - DW_OP_breg0;
      stack.push(plus(registers.get(number), reader.sleb()));
      continue;
    }
    switch (op) {
      case DW_OP_nop:
        break;
      case DW_OP_deref:
        stack.push(read_word(stack.pop()));
        break;
      case DW_OP_dup:
        stack.push(stack.peek(0));
        break;
      case DW_OP_over:
        stack.push(stack.peek(1));
        break;
      case DW_OP_pick:
        stack.push(stack.peek(reader.read<uint8_t>()));
        break;
      case DW_OP_drop:
        stack.pop();
        break;
      case DW_OP_neg:
        stack.push(-stack.pop());
        break;
      case DW_OP_not:
        stack.push(~stack.pop());
        break;
      case DW_OP_plus_uconst:
        stack.push(stack.pop() + reader.uleb());
        break;
      case DW_OP_skip:
      case DW_OP_bra: {
        const auto distance = reader.read<int16_t>();
        if (op == DW_OP_skip || stack.pop() != 0) reader.seek(reader.position() + distance);
        break;
      }
      default: {
        const uint64_t right = stack.pop();
        const uint64_t left = stack.pop();
        if (op == DW_OP_swap) stack.push(right);
        stack.push(op == DW_OP_swap ? left : combine(op, left, right));
      }
    }
  }
  const uint64_t result = stack.pop();
  return stack.ok() && reader.ok() ? std::optional(result) : std::nullopt;
}

Registers apply(const UnwindRule& rule, const Registers& registers, const ReadWord& read_word) {
  const auto cfa = rule.cfa_expression.empty() ? plus(registers.get(rule.cfa_register), rule.cfa_offset)
                                               : evaluate(rule.cfa_expression, {}, registers, read_word);
  if (!cfa) return {};
  const auto recover = [&](unsigned number) -> std::optional<uint64_t> {
    using enum RegisterRule::Kind;
    const auto& [kind, operand, expression] = rule.registers[number];
    switch (kind) {
      case kUnchanged:
        if (number == kRsp) return cfa;
        return number != kRip && (Registers::kKeptByCalls >> number & 1) ? registers.get(number)
                                                                         : std::nullopt;
      case kUndefined:
        return std::nullopt;
      case kSavedAtOffset:
        return read_word(*cfa + operand);
      case kIsOffset:
        return *cfa + operand;
      case kInRegister:
        return registers.get(operand);
      case kSavedAtExpression: {
        const auto address = evaluate(expression, cfa, registers, read_word);
        return address ? read_word(*address) : std::nullopt;
      }
      case kIsExpression:
        return evaluate(expression, cfa, registers, read_word);
    }
    return std::nullopt;
  };
  Registers caller;
  for (unsigned number = 0; number < kRegisterCount; ++number) caller.set(number, recover(number));
  return caller;
}

}  // namespace allocprof::binary
