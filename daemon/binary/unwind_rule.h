// An unwind rule says how to get from the registers at one instruction to those of the function's caller.
// Rules come from DWARF's tables or from reading the code, and the unwinder applies both kinds in the same
// way. They are evaluated here, not by libdw, for the reason in cfi_program.h.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace allocprof::binary {

// DWARF register numbers.
enum Register : uint8_t { kRbx = 3, kRbp = 6, kRsp = 7, kR12 = 12, kR13, kR14, kR15, kRip, kRegisterCount };
inline constexpr std::array kCalleeSaved = {kRbx, kRbp, kR12, kR13, kR14, kR15};

struct Registers {
  static constexpr uint32_t kAll = (1U << kRegisterCount) - 1;
  static constexpr uint32_t kKeptByCalls = 1U << kRbx | 1U << kRbp | 1U << kRsp | 0xfU << kR12 | 1U << kRip;

  std::array<uint64_t, kRegisterCount> values{};
  uint32_t known = 0;

  std::optional<uint64_t> get(uint64_t number) const {
    return number < kRegisterCount && (known >> number & 1) ? std::optional(values[number]) : std::nullopt;
  }
  void set(unsigned number, std::optional<uint64_t> value) {
    values[number] = value.value_or(0);
    known = value ? known | 1U << number : known & ~(1U << number);
  }
};

struct RegisterRule {
  enum class Kind : uint8_t {
    kUnchanged,
    kUndefined,
    kSavedAtOffset,  // From the CFA.
    kIsOffset,
    kInRegister,
    kSavedAtExpression,
    kIsExpression,
  };
  Kind kind = Kind::kUnchanged;
  int64_t operand = 0;
  std::vector<uint8_t> expression;
};

struct UnwindRule {
  // The canonical frame address (CFA) is the caller's stack pointer. It is the expression's value if there is
  // one, and otherwise the register plus the offset.
  uint64_t cfa_register = kRegisterCount;
  int64_t cfa_offset = 0;
  std::vector<uint8_t> cfa_expression;
  std::array<RegisterRule, kRegisterCount> registers;
  bool is_signal_frame = false;  // The caller was interrupted, so its address is not a return address.
  uint64_t function_start = 0;
  uint64_t function_size = 0;

  bool is_outermost() const { return registers[kRip].kind == RegisterRule::Kind::kUndefined; }
};

using ReadWord = std::function<std::optional<uint64_t>(uint64_t address)>;

// Evaluates a DWARF expression, with `pushed` on its stack to begin with.
std::optional<uint64_t> evaluate(std::span<const uint8_t> expression, std::optional<uint64_t> pushed,
                                 const Registers& registers, const ReadWord& read_word);

// Returns the caller's registers. Those that cannot be recovered are unknown.
Registers apply(const UnwindRule& rule, const Registers& registers, const ReadWord& read_word);

}  // namespace allocprof::binary
