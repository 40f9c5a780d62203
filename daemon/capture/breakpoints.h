// Switches one process's probes off and on by rewriting its breakpoints, which takes microseconds where
// detaching takes tens of milliseconds.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/fd.h"
#include "base/proc.h"
#include "base/result.h"
#include "daemon/capture/probe_set.h"

namespace allocprof::capture {

struct BreakpointSite {
  const ProbeSet* set = nullptr;
  uint64_t file_offset = 0;
  uint64_t address = 0;
};

// Adds those of `set` that lie in one mapping of its file.
void append_sites(const ProbeSet& set, uint64_t start, uint64_t end, uint64_t file_offset,
                  std::vector<BreakpointSite>& sites);

class Breakpoints {
 public:
  // Restores the original byte wherever there is a breakpoint.
  Result<> disarm(Pid thread, const std::vector<BreakpointSite>& sites);
  // Puts back only what disarm() took out, here or in the parent that this was copied from. The caller must
  // still hold the placement: a breakpoint without a probe behind it kills.
  Result<> arm(Pid thread);
  bool was_ever_disarmed() const { return !removed_.empty(); }

 private:
  // A byte is written only where all of this code stands, in case the file has been unmapped.
  using Code = std::array<uint8_t, 32>;
  struct Removed {
    uint64_t address = 0;
    Code code{};
  };

  std::vector<Removed> removed_;
};

}  // namespace allocprof::capture
