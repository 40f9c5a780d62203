// How much an allocator really gave: what malloc_usable_size would say, found without calling it.
#pragma once

#include <cstdint>

namespace allocprof::runtimes {

struct GivenBlock {
  uint64_t address = 0;
  uint64_t size = 0;           // As requested.
  uint64_t alignment = 0;      // As requested, or 0.
  uint64_t word_before = 0;    // The eight bytes before the block.
  uint64_t old_address = 0;    // The block that a resize started from, or 0.
  uint64_t old_real_size = 0;  // 0 if that block was not sampled.
};

using SizeRule = uint64_t (*)(const GivenBlock& block);

// `step` is a power of two.
constexpr uint64_t round_up(uint64_t size, uint64_t step) { return (size + step - 1) & ~(step - 1); }

}  // namespace allocprof::runtimes
