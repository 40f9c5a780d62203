#include "daemon/binary/function_flow.h"

#include <set>

namespace allocprof::binary {
namespace {

// States only grow, so a walk ends by itself, in real code after two or three passes. This bounds it anyway.
constexpr size_t kMaxFlowSteps = 10'000;

class FlowWalker {
 public:
  FlowWalker(std::span<const uint8_t> code, uint64_t address, const FindCallee& find_callee)
      : code_(code), start_(address), find_callee_(find_callee) {}

  FunctionFlow run() {
    reach(start_, FlowState());
    while (!pending_.empty()) {
      const uint64_t address = pending_.extract(pending_.begin()).value();
      follow(address, states_.at(address));
    }
    FunctionFlow flow{.as_callee = {.sizes = tail_sizes_}};
    flow.as_callee.returned_pointers = returned_.parameters & CallFlow::kAnyParameter;
    if (calls_.empty()) flow.as_callee.returned_numbers = flow.as_callee.returned_pointers;
    for (const auto& [return_address, call] : calls_) flow.calls[return_address] = describe(call);
    return flow;
  }

 private:
  struct Call {
    size_t number = 0;
    Callee callee;
    std::array<FlowValue, CallFlow::kArguments> arguments;

    CallSet bit() const { return number < kMaxFollowedCalls ? CallSet{1} << number : 0; }
  };

  bool is_inside(uint64_t address) const { return address - start_ < code_.size(); }

  void reach(uint64_t address, const FlowState& state) {
    const auto [known, is_new] = states_.try_emplace(address, state);
    if (is_new || known->second.merge(state)) pending_.insert(address);
  }

  void follow(uint64_t address, FlowState state) {
    while (is_inside(address) && ++steps_ < kMaxFlowSteps) {
      auto instruction = decode(code_, address - start_);
      if (!instruction || instruction->is_trap()) return;
      instruction->offset = address;
      address = instruction->next();
      const auto category = instruction->decoded.meta.category;
      const auto target = instruction->branch_target();
      if (category == ZYDIS_CATEGORY_RET) return leave(state);
      if (category == ZYDIS_CATEGORY_CALL) {
        call(*instruction, state);
      } else if (category != ZYDIS_CATEGORY_COND_BR && category != ZYDIS_CATEGORY_UNCOND_BR) {
        state.step(*instruction, effects_);
      } else if (target && is_inside(*target)) {
        reach(*target, state);
      } else if (category == ZYDIS_CATEGORY_UNCOND_BR) {
        tail_call(*instruction, state);
      }
      if (category == ZYDIS_CATEGORY_UNCOND_BR) return;
      if (states_.contains(address)) return reach(address, state);
    }
  }

  void leave(const FlowState& state) {
    returned_.merge(state.result());
    placed_ |= state.placed();
  }

  static FlowValue result_of(const Callee& callee, const FlowState& state) {
    // A length that is measured, as by strlen, is the caller's data.
    FlowValue result{.parameters = state.argument(0).parameters != 0 ? CallFlow::kCallersData : uint8_t{0}};
    for (size_t number = 0; number < CallFlow::kArguments; ++number) {
      if (callee.returned_pointers >> number & 1) result.results |= state.argument(number).results;
      if (callee.returned_numbers >> number & 1) result.parameters |= state.argument(number).parameters;
    }
    return result;
  }

  void call(const Instruction& instruction, FlowState& state) {
    const auto [entry, is_new] = calls_.try_emplace(instruction.next(), Call{calls_.size()});
    Call& made = entry->second;
    if (is_new) made.callee = find_callee_(instruction);
    for (size_t number = 0; number < CallFlow::kArguments; ++number) {
      if (is_new) made.arguments[number] = state.argument(number);
      made.arguments[number].merge(state.argument(number));
    }
    FlowValue result = result_of(made.callee, state);
    if (made.callee.stores_result) {
      state.store(state.argument(0), {.results = made.bit()});
    } else {
      result.results |= made.bit();
    }
    state.call(result, effects_);
  }

  void tail_call(const Instruction& jump, FlowState& state) {
    const Callee callee = find_callee_(jump);
    if (callee.sizes) {
      uint8_t sizes = tail_sizes_.value_or(0);
      for (size_t number = 0; number < CallFlow::kArguments; ++number) {
        if (*callee.sizes >> number & 1) sizes |= state.argument(number).parameters & CallFlow::kAnyParameter;
      }
      tail_sizes_ = sizes;
    }
    state.call(result_of(callee, state), effects_);
    leave(state);
  }

  // Nothing says how many arguments a call takes, but the first and those set just before it are likely. One
  // that is a fixed number is taken for the size, and then the caller's own cannot be.
  static uint8_t likely_sizes(const Call& made) {
    uint8_t sizes = 1;
    for (size_t number = 0; number < CallFlow::kArguments; ++number) {
      const FlowValue& argument = made.arguments[number];
      if (argument.is_new && argument.is_count) return static_cast<uint8_t>(1U << number);
      if (argument.is_new) sizes |= static_cast<uint8_t>(1U << number);
    }
    return sizes;
  }

  uint8_t sources_of(const FlowValue& argument) const {
    const bool is_from_pointer = (argument.parameters & effects_.dereferenced) != 0;
    return static_cast<uint8_t>((argument.parameters & ~effects_.dereferenced) |
                                (is_from_pointer ? CallFlow::kCallersData : 0));
  }

  CallFlow describe(const Call& made) const {
    CallFlow flow{.size_arguments = made.callee.sizes.value_or(likely_sizes(made))};
    const auto set_if = [&](CallFlow::Flag flag, bool is_so) { flow.flags |= is_so ? uint32_t{flag} : 0U; };
    const auto is_returned = [&](const Call& one) { return (returned_.results & one.bit()) != 0; };
    for (const auto& [return_address, other] : calls_) {
      // A pool passes large requests on and takes whole blocks for small ones. Both calls serve its caller.
      const bool is_alike = made.callee.is_allocator && other.callee.address == made.callee.address &&
                            is_returned(made) && is_returned(other);
      for (size_t number = 0; (&other == &made || is_alike) && number < CallFlow::kArguments; ++number)
        flow.sources[number] |= sources_of(other.arguments[number]);
    }
    const auto is_size = static_cast<uint8_t>(~effects_.dereferenced);
    if (is_returned(made)) flow.carved = effects_.carved[made.number] & is_size;
    if (flow.carved == 0 && returned_.is_loaded) {
      flow.carved = effects_.bumped & is_size;
      set_if(CallFlow::kCarvesPool, flow.carved != 0);
    }
    set_if(CallFlow::kCallsAllocator, made.callee.is_allocator);
    set_if(CallFlow::kMayReturnResult, is_returned(made));
    set_if(CallFlow::kReturnsResult, (placed_ & made.bit()) != 0);
    set_if(CallFlow::kOnlyTestsResult, (effects_.touched & made.bit()) == 0);
    set_if(CallFlow::kKeepsResult, (effects_.kept & made.bit()) != 0);
    return flow;
  }

  std::span<const uint8_t> code_;
  uint64_t start_;
  const FindCallee& find_callee_;
  std::map<uint64_t, FlowState> states_;  // At the entry, and wherever a jump lands.
  std::set<uint64_t> pending_;
  std::map<uint64_t, Call> calls_;
  FlowEffects effects_;
  FlowValue returned_;
  CallSet placed_ = 0;
  std::optional<uint8_t> tail_sizes_;
  size_t steps_ = 0;
};

}  // namespace

FunctionFlow follow_function(std::span<const uint8_t> code, uint64_t address, const FindCallee& find_callee) {
  return FlowWalker(code, address, find_callee).run();
}

}  // namespace allocprof::binary
