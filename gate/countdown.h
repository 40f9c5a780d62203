// The distance to a thread's next sample. Integers only: the dynamic linker calls malloc without saving the
// vector registers of the code that it interrupted.
#pragma once

#include <algorithm>
#include <cstdint>

namespace allocprof::gate {

// A draw from the exponential distribution with this mean, rounded down. `random` is uniform.
constexpr uint64_t exponential_draw(uint64_t random, uint64_t mean) {
  using Wide = unsigned __int128;
  constexpr int kFractionBits = 36;
  constexpr uint64_t kLn2 = 0xb17217f7d1cf79ab;  // Times 2^64.
  random |= 1;
  const int zeros = __builtin_clzll(random);
  // Squaring a number in [1, 2) shifts out one bit of its logarithm.
  uint64_t mantissa = random << zeros;
  uint64_t fraction = 0;
  for (int bit = 0; bit < kFractionBits; ++bit) {
    const auto square = static_cast<uint64_t>((Wide{mantissa} * mantissa) >> 64);
    const uint64_t carry = square >> 63;
    fraction = fraction * 2 + carry;
    mantissa = square << (1 - carry);
  }
  const uint64_t minus_log2 = (static_cast<uint64_t>(zeros + 1) << kFractionBits) - fraction;
  const auto minus_log = static_cast<uint64_t>((Wide{minus_log2} * kLn2) >> 64);
  return static_cast<uint64_t>((Wide{minus_log} * mean) >> kFractionBits);
}

// One stack's distance to its next sample. All zero is the state before the first draw.
//
// The distance always has the same mean, and a call covers kMean of it for each interval's worth of bytes. So
// one countdown serves every interval, and a change of interval needs no new draw. Threads that share a
// countdown by chance may overwrite each other's subtraction, which moves it by one piece at most.
struct alignas(64) Countdown {
  // At the largest interval a byte still covers 16,384, so rounding changes no chance by 1 in 10,000.
  static constexpr uint64_t kMean = uint64_t{1} << 44;
  // The stubs are given the distance in pieces, so that the pace is reconsidered even when samples are rare.
  static constexpr uint64_t kPiece = kMean / 8;

  uint64_t piece;
  uint64_t reserve;  // The rest of the distance.
  uint64_t random;
  bool was_announced;         // The daemon has been told that this countdown passes over calls.
  uint8_t reported_bypasses;  // A bit for each Bypass that the daemon has been told of.
  uint32_t table_users;  // Threads that are at work in the address table. It lies here to be uncontended.

  bool started() const { return random != 0; }
  uint64_t distance() const { return piece + reserve; }
  void draw() { set_distance(exponential_draw(next_random(), kMean)); }

  void set_distance(uint64_t distance) {
    const uint64_t first = std::min(distance, kPiece);
    piece = first;
    reserve = distance - first;
  }

 private:
  uint64_t next_random() {  // SplitMix64.
    uint64_t mixed = random += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
  }
};

}  // namespace allocprof::gate
