// The processor's four watchpoints, in one process, with a program on their writes.
#pragma once

#include <array>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "bpf/collector/collector_events.h"

namespace allocprof::capture {

class Watchpoints {
 public:
  // All start on `word`. New threads inherit them; children do not.
  static Result<Watchpoints> open(int program, const std::vector<uint32_t>& threads, uint64_t word);
  Result<> move(size_t watchpoint, uint64_t word);

 private:
  std::array<std::vector<Fd>, AP_WATCHPOINTS> events_;  // Each watches one word, in every thread.
};

}  // namespace allocprof::capture
