#include "daemon/binary/cfi_program.h"

#include <dwarf.h>

#include "daemon/binary/byte_reader.h"

namespace allocprof::binary {
namespace {

// Compilers nest DW_CFA_remember_state a level or two, and write expressions of a few dozen bytes. These
// limits only keep a hostile file from using up memory.
constexpr size_t kMaxRememberedStates = 64;
constexpr size_t kMaxExpressionBytes = 256;

class CfiMachine {
 public:
  CfiMachine(const CfiProgram& program, uint64_t distance) : program_(program), distance_(distance) {}

  std::optional<UnwindRule> run() {
    if (!run_instructions(program_.common_instructions)) return std::nullopt;
    initial_ = rule_;
    if (!run_instructions(program_.instructions)) return std::nullopt;
    return std::move(rule_);
  }

 private:
  bool run_instructions(std::span<const uint8_t> instructions) {
    reader_ = ByteReader(instructions);
    while (reader_.remaining() > 0 && location_ <= distance_) execute(reader_.read<uint8_t>());
    return reader_.ok();
  }

  void execute(uint8_t op) {
    using enum RegisterRule::Kind;
    const uint8_t embedded = op & 0x3f;
    switch (op == embedded ? op : op - embedded) {
      case DW_CFA_nop:
        break;
      case DW_CFA_GNU_args_size:
        reader_.uleb();
        break;
      case DW_CFA_advance_loc:
        return advance(embedded);
      case DW_CFA_advance_loc1:
        return advance(reader_.read<uint8_t>());
      case DW_CFA_advance_loc2:
        return advance(reader_.read<uint16_t>());
      case DW_CFA_advance_loc4:
        return advance(reader_.read<uint32_t>());
      case DW_CFA_offset:
        return set(embedded, {kSavedAtOffset, scale(reader_.uleb())});
      case DW_CFA_restore:
        return restore(embedded);
      case DW_CFA_remember_state:
        if (remembered_.size() == kMaxRememberedStates) return reader_.invalidate();
        return remembered_.push_back(rule_);
      case DW_CFA_restore_state:
        if (remembered_.empty()) return reader_.invalidate();
        rule_ = std::move(remembered_.back());
        return remembered_.pop_back();
      case DW_CFA_def_cfa_offset:
        rule_.cfa_offset = static_cast<int64_t>(reader_.uleb());
        break;
      case DW_CFA_def_cfa_offset_sf:
        rule_.cfa_offset = scale(reader_.sleb());
        break;
      case DW_CFA_def_cfa_expression:
        rule_.cfa_expression = expression();
        break;
      default:
        return execute_on_register(op, reader_.uleb());
    }
  }

  void execute_on_register(uint8_t op, uint64_t number) {
    using enum RegisterRule::Kind;
    switch (op) {
      case DW_CFA_def_cfa:
        return define_cfa(number, static_cast<int64_t>(reader_.uleb()));
      case DW_CFA_def_cfa_sf:
        return define_cfa(number, scale(reader_.sleb()));
      case DW_CFA_def_cfa_register:
        return define_cfa(number, rule_.cfa_offset);
      case DW_CFA_restore_extended:
        return restore(number);
      case DW_CFA_undefined:
        return set(number, {kUndefined});
      case DW_CFA_same_value:
        return set(number, {kUnchanged});
      case DW_CFA_register:
        return set(number, {kInRegister, static_cast<int64_t>(reader_.uleb())});
      case DW_CFA_offset_extended:
        return set(number, {kSavedAtOffset, scale(reader_.uleb())});
      case DW_CFA_offset_extended_sf:
        return set(number, {kSavedAtOffset, scale(reader_.sleb())});
      case DW_CFA_GNU_negative_offset_extended:
        return set(number, {kSavedAtOffset, scale(-reader_.uleb())});
      case DW_CFA_val_offset:
        return set(number, {kIsOffset, scale(reader_.uleb())});
      case DW_CFA_val_offset_sf:
        return set(number, {kIsOffset, scale(reader_.sleb())});
      case DW_CFA_expression:
        return set(number, {kSavedAtExpression, 0, expression()});
      case DW_CFA_val_expression:
        return set(number, {kIsExpression, 0, expression()});
      default:
        return reader_.invalidate();
    }
  }

  void advance(uint64_t units) { location_ += units * program_.code_alignment; }
  int64_t scale(uint64_t units) const { return static_cast<int64_t>(units * program_.data_alignment); }
  void define_cfa(uint64_t number, int64_t offset) {
    rule_.cfa_register = number;
    rule_.cfa_offset = offset;
    rule_.cfa_expression.clear();
  }
  void set(uint64_t number, RegisterRule rule) {
    if (number < kRegisterCount) rule_.registers[number] = std::move(rule);
  }
  void restore(uint64_t number) {
    if (number < kRegisterCount) rule_.registers[number] = initial_.registers[number];
  }
  std::vector<uint8_t> expression() {
    const uint64_t size = reader_.uleb();
    if (size == 0 || size > kMaxExpressionBytes) reader_.invalidate();
    const auto bytes = reader_.take(size);
    return {bytes.begin(), bytes.end()};
  }

  const CfiProgram& program_;
  uint64_t distance_;
  uint64_t location_ = 0;
  ByteReader reader_{{}};
  UnwindRule rule_;
  UnwindRule initial_;
  std::vector<UnwindRule> remembered_;
};

}  // namespace

std::optional<UnwindRule> run_cfi_program(const CfiProgram& program, uint64_t distance) {
  return CfiMachine(program, distance).run();
}

}  // namespace allocprof::binary
