// Follows values through a function's instructions: which of its parameters each is computed from, and which
// call's result it points into. It says what may be so on some path, which is enough to recognise an
// allocation wrapper; nothing that touches a target may rest on it. call_flows.h walks the function.
#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/call_flow.h"
#include "daemon/binary/instruction.h"

namespace allocprof::binary {

// A bit for each call in the function. A wrapper makes few, so later ones are not followed.
using CallSet = uint32_t;
inline constexpr size_t kMaxFollowedCalls = 32;

struct FlowValue {
  CallSet results = 0;     // The calls whose result it points into.
  uint8_t parameters = 0;  // As in CallFlow::sources.
  uint8_t added = 0;       // The parameters that were added to it as a pointer.
  bool is_loaded = false;  // It comes from a word in memory other than the stack.
  bool is_global = false;  // It comes from a fixed address.
  bool is_count = false;   // It is a constant above 1, as a fixed size is.
  bool is_new = false;     // It was put in its register since the last call.
  bool is_stack = false;   // It is the address `stack_offset`, counted from the stack pointer at the entry.
  uint32_t stack_offset = 0;

  // Makes it either of the two values, and returns whether that changed it.
  bool merge(const FlowValue& other);
  bool operator==(const FlowValue&) const = default;
};

// What the function does with values, on all of its paths together.
struct FlowEffects {
  CallSet touched = 0;                              // Results that are stored, written through or passed on.
  CallSet kept = 0;                                 // Results that are stored in a global variable.
  uint8_t dereferenced = 0;                         // Parameters that are pointers, and so no sizes.
  uint8_t bumped = 0;                               // Parameters that a pointer in memory is advanced by.
  std::array<uint8_t, kMaxFollowedCalls> carved{};  // For each call, the same for a pointer into its result.
  // The fields, by offset, in which a block was given a pointer into itself, as a pool's header is.
  std::vector<std::pair<int64_t, CallSet>> self_pointers;
};

// The registers and the stack at one instruction.
class FlowState {
 public:
  // As at the function's entry.
  FlowState();

  // Applies any instruction but a call, a jump or a return.
  void step(const Instruction& instruction, FlowEffects& effects);
  const FlowValue& argument(size_t number) const;
  // Applies a call that gives `result`. A compiler may know that a function of its own file leaves other
  // registers alone, so they keep their values.
  void call(const FlowValue& result, FlowEffects& effects);
  void store(const FlowValue& address, const FlowValue& value);
  const FlowValue& result() const { return registers_[0]; }
  // The results that were moved into rax and not read since, which only returning them explains.
  CallSet placed() const { return placed_; }
  // Joins another path's state, and returns whether that changed this one.
  bool merge(const FlowState& other);

 private:
  FlowValue read_register(ZydisRegister name);
  FlowValue address_of(const ZydisDecodedOperand& operand);
  FlowValue load(const FlowValue& address) const;
  FlowValue read(const ZydisDecodedOperand& operand, FlowEffects& effects);
  void write(const ZydisDecodedOperand& operand, FlowValue value, FlowEffects& effects);
  void compute(const Instruction& instruction, FlowEffects& effects);

  std::array<FlowValue, 32> registers_;  // The general ones in the order of their encoding, then xmm0 to 15.
  std::vector<std::pair<uint32_t, FlowValue>> slots_;
  CallSet placed_ = 0;
};

}  // namespace allocprof::binary
