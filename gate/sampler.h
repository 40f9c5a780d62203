// Which allocations are sampled. Integers only: the dynamic linker calls malloc without saving the vector
// registers of the code that it interrupted.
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

// One stack's distance in bytes to its next sample. All zero is the state before the first draw.
//
// A stub subtracts the size from `bytes` unless that would go below zero; then it calls `takes`. Threads
// that share a countdown by chance may overwrite each other's subtraction, which biases neither of them.
struct alignas(64) Countdown {
  // The stubs are given the distance in pieces, so that the pace is reconsidered even when samples are rare.
  static constexpr uint64_t kPieceBytes = 64 << 10;

  uint64_t bytes;
  uint64_t reserve;   // The rest of the distance.
  uint64_t interval;  // The mean that the distance was drawn with.
  uint64_t random;
  bool was_announced;         // The daemon has been told that this countdown passes over calls.
  uint8_t reported_bypasses;  // A bit for each Bypass that the daemon has been told of.
  uint32_t table_users;  // Threads that are at work in the address table. It lies here to be uncontended.

  bool started() const { return random != 0; }

  void draw(uint64_t mean) {
    interval = mean;
    set_distance(mean == 0 ? 0 : exponential_draw(next_random(), mean));
  }

  // Whether an allocation of this size is sampled. If so, `draw` must follow.
  bool takes(uint64_t size) {
    const uint64_t distance = bytes + reserve;
    size = std::max<uint64_t>(size, 1);
    if (interval == 0 || size > distance) return true;
    set_distance(distance - size);
    return false;
  }

 private:
  void set_distance(uint64_t distance) {
    const uint64_t piece = std::min(distance, kPieceBytes);
    bytes = piece;
    reserve = distance - piece;
  }

  uint64_t next_random() {  // SplitMix64.
    uint64_t mixed = random += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
  }
};

// Chooses the mean interval of a process: 0, which is every call, for a burst and for as long as calls are
// rare; otherwise whatever yields one sample per period. Time is in nanoseconds, and may move in
// steps as long as the kernel's tick. All zero is the initial state.
class Pace {
 public:
  // A sample and its free cost a server 10 to 20 microseconds, so this rate takes about 0.5% of a core.
  static constexpr uint64_t kPeriodNanos = 3'000'000;
  // Most small programs make fewer allocations than this, and so are recorded exactly.
  static constexpr uint64_t kBurstSamples = 4096;
  // At 40 samples a second, a second's growth is still known to a sixth.
  static constexpr uint64_t kMostSlowdown = 8;

  // Accounts for one visit to the slow path. A `slowdown` other than 0 is for a process that is known to be
  // busy: it multiplies the period, and cuts the burst short.
  void observe(uint64_t now, bool sampled, uint64_t slowdown = 0) {
    // Whoever finds another at work skips its turn. A turn that a fork or a jump cut short expires.
    uint64_t busy = __atomic_load_n(&busy_since_, __ATOMIC_RELAXED);
    if (busy != 0 && now - busy < kPeriodNanos) return;
    if (!__atomic_compare_exchange_n(&busy_since_, &busy, now, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
      return;
    adapt(now + kBurstNanos, sampled, slowdown);
    __atomic_store_n(&busy_since_, 0, __ATOMIC_RELEASE);
  }

  // The interval doubles as tracked blocks pile up, so that the address table never fills.
  uint64_t interval(int64_t tracked_blocks) const {
    const uint64_t wanted = __atomic_load_n(&interval_, __ATOMIC_RELAXED);
    if (tracked_blocks < kManyBlocks) return wanted;
    const int64_t doublings = std::min<int64_t>((tracked_blocks - kManyBlocks) / kBlocksPerDoubling, 24);
    return std::max(wanted, kLeastInterval << doublings);
  }

 private:
  static constexpr uint64_t kBurstNanos = kBurstSamples * kPeriodNanos;
  static constexpr uint64_t kShortBurstSamples = 128;  // A request or two, to a server that has gone quiet.
  // Enough to know the rate to a quarter, and to span several ticks.
  static constexpr uint64_t kWindowSamples = 16;
  static constexpr uint64_t kFirstInterval = 4 << 10;
  static constexpr uint64_t kLeastInterval = 64;  // Below it, nearly every call is sampled anyway.
  static constexpr uint64_t kMostInterval = uint64_t{1} << 30;
  static constexpr uint64_t kMostGrowth = 16;  // In one window, which may fall within a single tick.
  // No sample stands for more than this part of the bytes so far, or a short program would get too few.
  static constexpr uint64_t kLeastParts = 64;
  // The 24 doublings from kLeastInterval to kMostInterval end at 114,688 blocks, which the table holds.
  static constexpr int64_t kManyBlocks = 64 << 10;
  static constexpr int64_t kBlocksPerDoubling = 2 << 10;

  void adapt(uint64_t now, bool sampled, uint64_t slowdown) {
    const uint64_t period = kPeriodNanos * std::clamp<uint64_t>(slowdown, 1, kMostSlowdown);
    const uint64_t burst = slowdown == 0 ? kBurstNanos : kShortBurstSamples * period;
    if (sampled) paid_until_ = std::min(std::max(paid_until_, now - burst), now) + period;
    if (interval_ == 0) {
      if (paid_until_ > now) start_window(now, kFirstInterval);
      return;
    }
    window_samples_ += sampled ? 1 : 0;
    sampled_bytes_ += sampled ? interval_ : 0;
    const uint64_t elapsed = now - window_start_;
    if (window_samples_ < kWindowSamples && elapsed < kWindowSamples * period) return;
    const uint64_t earned = std::max<uint64_t>(window_samples_, 1) * period;
    const uint64_t wanted = interval_ * earned / std::max(elapsed, earned / kMostGrowth);
    const uint64_t most = std::min(kFirstInterval + sampled_bytes_ / kLeastParts, kMostInterval);
    start_window(now, wanted < kLeastInterval ? 0 : std::min(wanted, most));
  }

  void start_window(uint64_t now, uint64_t interval) {
    window_start_ = now;
    window_samples_ = 0;
    __atomic_store_n(&interval_, interval, __ATOMIC_RELAXED);
  }

  uint64_t busy_since_;
  uint64_t interval_;
  uint64_t paid_until_;  // The time at which the samples so far would be on pace.
  uint64_t window_start_;
  uint64_t window_samples_;
  uint64_t sampled_bytes_;  // About what the samples since the burst stand for.
};

}  // namespace allocprof::gate
