// The edges of the histograms in a profile's evidence.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace allocprof {

// An image's time is cut into at most this many windows, and at least half as many once it is a second old.
constexpr size_t kWindows = 16;

// Bucket i holds what is at most edge i; one more holds the rest.
constexpr std::array<uint64_t, 10> kSizeEdges{16,       64,       256,       1 << 10, 4 << 10,
                                              16 << 10, 64 << 10, 256 << 10, 1 << 20, 16 << 20};
constexpr std::array<uint64_t, 8> kAgeEdgesNanos{1'000'000,       10'000'000,       100'000'000,
                                                 1'000'000'000,   10'000'000'000,   60'000'000'000,
                                                 600'000'000'000, 3'600'000'000'000};
constexpr size_t kSizeBuckets = kSizeEdges.size() + 1;
constexpr size_t kAgeBuckets = kAgeEdgesNanos.size() + 1;

// A block is short-lived if its life falls in the first bucket.
constexpr uint64_t kShortLifeNanos = kAgeEdgesNanos[0];

template <size_t N>
constexpr size_t bucket_of(const std::array<uint64_t, N>& edges, uint64_t value) {
  return std::ranges::lower_bound(edges, value) - edges.begin();
}

}  // namespace allocprof
