// A set of address ranges, such as a process's resident pages. It is asked for every block how much of that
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

  // The runs may come in any order, and overlap.
  static RangeSet of(std::vector<Run> runs) {
    std::ranges::sort(runs, {}, &Run::start);
    RangeSet set;
    for (const Run& run : runs) set.add(run.start, run.end);
    return set;
  }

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
  uint64_t bytes() const { return below(UINT64_MAX); }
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

  // Calls `visit(start, end)` for each piece between these addresses that is in the set.
  template <class Visit>
  void for_each_piece(uint64_t start, uint64_t end, const Visit& visit) const {
    auto run = std::ranges::upper_bound(runs_, start, {}, &Run::end);
    for (; start < end && run != runs_.end() && run->start < end; ++run)
      visit(std::max(run->start, start), std::min(run->end, end));
  }
  // Calls `visit(start, end)` for each piece between these addresses that is not in the set.
  template <class Visit>
  void for_each_gap(uint64_t start, uint64_t end, const Visit& visit) const {
    for_each_piece(start, end, [&](uint64_t piece_start, uint64_t piece_end) {
      if (start < piece_start) visit(start, piece_start);
      start = piece_end;
    });
    if (start < end) visit(start, end);
  }

  RangeSet without(const RangeSet& other) const {
    RangeSet rest;
    for (const Run& run : runs_)
      other.for_each_gap(run.start, run.end, [&](uint64_t start, uint64_t end) { rest.add(start, end); });
    return rest;
  }
  RangeSet within(const RangeSet& other) const { return without(without(other)); }
  RangeSet with(const RangeSet& other) const {
    std::vector<Run> both = runs_;
    both.insert(both.end(), other.runs_.begin(), other.runs_.end());
    return of(std::move(both));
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
