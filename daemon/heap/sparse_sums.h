// An array of sums that stores only those that were added to. Most sites touch one or two of a histogram's
// buckets, and there can be millions of sites.
#pragma once

#include <absl/container/inlined_vector.h>

#include <array>
#include <bit>
#include <cstdint>

namespace allocprof::heap {

template <size_t N>
class SparseSums {
 public:
  void add(size_t index, double value) {
    const uint32_t bit = uint32_t{1} << index;
    const auto place = sums_.begin() + std::popcount(present_ & (bit - 1));
    if ((present_ & bit) != 0) {
      *place += value;
    } else {
      sums_.insert(place, value);
      present_ |= bit;
    }
  }

  std::array<double, N> all() const {
    std::array<double, N> all{};
    uint32_t left = present_;
    for (const double sum : sums_) {
      all[std::countr_zero(left)] = sum;
      left &= left - 1;
    }
    return all;
  }

 private:
  static_assert(N <= 32);
  absl::InlinedVector<double, 2> sums_;
  uint32_t present_ = 0;
};

}  // namespace allocprof::heap
