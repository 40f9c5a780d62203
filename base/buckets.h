// The buckets of the size and age histograms behind `allocprof leaks`. A profile stores only the counts, so
// the daemon and every reader must agree on these edges, and released files depend on them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace allocprof {

// Each process image's lifetime is cut into at most this many equal windows, and `leaks` asks which of them
// left blocks behind. Neighbours merge as time passes, so after the first second there are at least half as
// many.
constexpr size_t kWindows = 16;

// Bucket i holds the values up to edge i. One more bucket holds those above the last edge.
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
