// The processor's four watchpoints in one process, with a kernel program on their writes. A runtime's sampler
// uses them to see a chosen word being allocated, at no cost to any other allocation.
#pragma once

#include <array>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace allocprof::capture {

class Watchpoints {
 public:
  static constexpr size_t kCount = 4;  // x86 has this many debug registers for addresses.

  // All start on `word`. New threads inherit them; children do not.
  static Result<Watchpoints> open(int program, const std::vector<uint32_t>& threads, uint64_t word);
  Result<> move(size_t watchpoint, uint64_t word);

 private:
  std::array<std::vector<Fd>, kCount> events_;  // Each watches one word, in every thread.
};

}  // namespace allocprof::capture
