// The mean sampling interval that all of a process's calls share. sampler.h samples quiet sites more finely.
#pragma once

#include <algorithm>
#include <cstdint>

namespace allocprof::gate {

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

  uint64_t interval(int64_t tracked_blocks) const {
    return std::max(__atomic_load_n(&interval_, __ATOMIC_RELAXED), least_interval(tracked_blocks));
  }

  // This doubles as tracked blocks pile up, so that the address table never fills.
  static uint64_t least_interval(int64_t tracked_blocks) {
    if (tracked_blocks < kManyBlocks) return 0;
    return kLeastInterval << std::min<int64_t>((tracked_blocks - kManyBlocks) / kBlocksPerDoubling, 24);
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
