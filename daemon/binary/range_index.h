// A sorted list of address ranges, for finding the symbol, function or compilation unit that holds an
// address. Real files have ranges that overlap or nest, which a plain binary search would miss.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <vector>

namespace allocprof::binary {

template <class Value>
class RangeIndex {
 public:
  void add(uint64_t start, uint64_t end, Value value) {
    if (start < end) ranges_.push_back({start, end, value});
  }
  // Call once, between the last add() and the first find().
  void sort() {
    std::ranges::sort(ranges_, {}, [](const Range& range) { return std::tie(range.start, range.value); });
  }

  // Of overlapping ranges, the one that starts last; of those, the one with the greatest value.
  const Value* find(uint64_t address) const {
    auto range = std::ranges::upper_bound(ranges_, address, {}, &Range::start);
    for (int tried = 0; tried < kMaxNestedRanges && range != ranges_.begin(); ++tried) {
      if (address < (--range)->end) return &range->value;
    }
    return nullptr;
  }

 private:
  // A search steps back over ranges that end too early. The limit keeps a miss from scanning the whole list.
  static constexpr int kMaxNestedRanges = 64;
  struct Range {
    uint64_t start;
    uint64_t end;
    Value value;
  };
  std::vector<Range> ranges_;
};

}  // namespace allocprof::binary
