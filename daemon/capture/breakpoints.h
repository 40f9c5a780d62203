// Switches one process's probes off and on by rewriting its breakpoints, which takes microseconds where
// detaching takes tens of milliseconds.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <vector>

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

// Restores the original byte wherever there is a breakpoint, and adds those addresses to `removed`.
Result<> disarm(Pid thread, const std::vector<BreakpointSite>& sites, std::set<uint64_t>& removed);

// Puts back those of `sites` that disarm() has `removed`. A breakpoint with no probe behind it kills, so the
// caller must hold the probes of every site. `is_same_image` is asked once the process's memory is pinned,
// and must say whether it still runs the program that the sites belong to.
Result<> arm(Pid thread, const std::vector<BreakpointSite>& sites, const std::set<uint64_t>& removed,
             const std::function<bool()>& is_same_image);

// Whether the process has the code of these sites, and a breakpoint at none of them.
bool lacks_breakpoints(Pid thread, const std::vector<BreakpointSite>& sites);

// Whether this kernel lets us write to a process's code at all, tried on one that is ours.
bool can_write_code(Pid own_process, uint64_t address);

}  // namespace allocprof::capture
