// A set of address ranges, such as a process's resident pages. `explain` asks for every block how much of it
// is in the set, so each run keeps a running total, and an answer takes two binary searches.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace allocprof::inspect {

class RangeSet {
 public:
  struct Run {
    uint64_t start = 0;
    uint64_t end = 0;
    uint64_t bytes_before = 0;
  };

  // `start` may not be below an earlier one.
  void add(uint64_t start, uint64_t end) {
    if (start >= end) return;
    if (!runs_.empty() && start <= runs_.back().end) {
      runs_.back().end = std::max(runs_.back().end, end);
    } else {
      runs_.push_back({start, end, runs_.empty() ? 0 : below(runs_.back(), UINT64_MAX)});
    }
  }

  uint64_t bytes_in(uint64_t start, uint64_t end) const {
    return start < end ? below(end) - below(start) : 0;
  }
  bool contains(uint64_t address) const { return bytes_in(address, address + 1) != 0; }
  const std::vector<Run>& runs() const { return runs_; }

  // Returns the set's first address from `address` on, or UINT64_MAX if there is none.
  uint64_t next(uint64_t address) const {
    const auto run = std::ranges::upper_bound(runs_, address, {}, &Run::end);
    return run == runs_.end() ? UINT64_MAX : std::max(run->start, address);
  }

  uint64_t bytes_in(const RangeSet& other) const {
    uint64_t bytes = 0;
    for (const Run& run : other.runs_) bytes += bytes_in(run.start, run.end);
    return bytes;
  }

 private:
  static uint64_t below(const Run& run, uint64_t address) {
    return run.bytes_before + std::min(address, run.end) - run.start;
  }
  uint64_t below(uint64_t address) const {
    const auto after = std::ranges::lower_bound(runs_, address, {}, &Run::start);
    return after == runs_.begin() ? 0 : below(*std::prev(after), address);
  }

  std::vector<Run> runs_;
};

}  // namespace allocprof::inspect
