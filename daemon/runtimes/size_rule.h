// The rules by which an allocator rounds a request up. They give what malloc_usable_size would say, since
// a probe cannot call it. The tests compare each rule with that function, in each version that gets the rule.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace allocprof::runtimes {

struct GivenBlock {
  uint64_t address = 0;
  uint64_t size = 0;           // As requested.
  uint64_t alignment = 0;      // As requested, or 0.
  uint64_t word_before = 0;    // The eight bytes before the block.
  uint64_t old_address = 0;    // The block that a resize started from, or 0.
  uint64_t old_real_size = 0;  // 0 if that is not known.
  bool was_resized = false;    // Even if `old_address` is not known.

  bool has_unknown_past() const { return was_resized && old_real_size == 0; }

  bool kept_its_place() const {
    return address == old_address && old_real_size >= size && old_real_size != 0;
  }
};

struct RealSize {
  uint64_t bytes = 0;
  bool is_estimate = false;
};

using SizeRule = RealSize (*)(const GivenBlock& block);

// For a build whose rule has never been compared with its own answers: the nearest rule, as an estimate.
template <SizeRule kNearest>
RealSize unchecked(const GivenBlock& block) {
  return {kNearest(block).bytes, true};
}

// `step` is a power of two.
constexpr uint64_t round_up(uint64_t size, uint64_t step) { return (size + step - 1) & ~(step - 1); }

// Size classes of 8 bytes, then in steps of `quantum`, and then in four steps to each doubling.
constexpr uint64_t quarter_class(uint64_t size, uint64_t quantum) {
  return size <= 8 ? 8 : round_up(size, std::max(std::bit_floor(size - 1) / 4, quantum));
}

}  // namespace allocprof::runtimes
