// Finds the kinds of object whose number is growing, so that those can be sampled finely while the rest are
// not. An interpreter allocates hundreds of megabytes a second that die at once. An interval that makes those
// affordable would leave a line that holds 20 MB with a few dozen samples.
//
// So the stubs stop at candidates, one in every kInterval bytes. A candidate costs no trap: it is noted here,
// under its kind, until it is freed. A kind whose live candidates keep reaching new highs has more of its
// next ones reported. The choice depends on earlier candidates alone, and each sample carries the interval
// that chose it, so a wrong guess costs only precision. For that reason threads may race here. All zero is
// the initial state.
#pragma once

#include <algorithm>
#include <cstdint>

namespace allocprof::gate {

class GrowthTracker {
 public:
  // This gives 20 MB about 500 samples, and so an error of 4.5%.
  static constexpr uint64_t kInterval = 40 << 10;
  static constexpr uint64_t kNotGrowing = ~uint64_t{0};

  // Blocks are of a kind if one instruction asked for them, and they are in one of pymalloc's size classes.
  static uint32_t kind_of(uint64_t caller, uint64_t size) {
    const uint64_t size_class = std::min<uint64_t>((size + 15) / 16, 64);
    return static_cast<uint32_t>((caller * 128 + size_class) * kMixer >> (64 - kKindBits));
  }

  // The interval that the next candidate of this kind deserves. Time is in nanoseconds.
  uint64_t next_interval(uint32_t number, uint64_t now) {
    Kind& kind = kinds_[number];
    // Old highs fade, or a structure that is built a second time would go unnoticed.
    if (const auto period = static_cast<uint16_t>(now / kFadeNanos); kind.period != period) {
      const int halvings = std::min<int>(static_cast<uint16_t>(period - kind.period), 30);
      kind.high = kind.live + (std::max(kind.high - kind.live, 0) >> halvings);
      kind.period = period;
    }
    // Any kind may have one candidate live by chance.
    const bool has_risen = kind.live > std::max(kind.high, 1);
    if (has_risen) kind.high = kind.live;
    const uint32_t share =
        kind.share - (kind.share + kMemory - 1) / kMemory + (has_risen ? kWhole / kMemory : 0);
    kind.share = static_cast<uint16_t>(share);
    if (share == 0) return kNotGrowing;
    const uint64_t debt = paid_until_ > now ? (paid_until_ - now) / kPeriodNanos : 0;
    const uint64_t doublings =
        debt < kBurstSamples ? 0 : std::min<uint64_t>((debt - kBurstSamples) / 512, 20);
    return std::max(kInterval, kInterval * kWhole / (kGain * share)) << doublings;
  }

  // Accounts for a sample that was taken only for its kind's growth.
  void charge(uint64_t now) { paid_until_ = std::max(paid_until_, now) + kPeriodNanos; }

  // Returns the candidate that had to make room, or 0. That one counts as live for good.
  uint64_t add(uint64_t address, uint32_t kind) {
    kinds_[kind].live++;
    uint64_t* bucket = bucket_of(address);
    uint64_t* cell = std::find(bucket, bucket + kWays, uint64_t{0});
    if (cell == bucket + kWays) cell = bucket + evictions_++ % kWays;
    const uint64_t evicted = __atomic_exchange_n(cell, address << kKindBits | kind, __ATOMIC_RELAXED);
    if (evicted == 0) __atomic_add_fetch(&held_, 1, __ATOMIC_RELAXED);
    return evicted >> kKindBits;
  }

  // Whether it was a candidate.
  bool remove(uint64_t address) {
    uint64_t* bucket = bucket_of(address);
    for (uint64_t* cell = bucket; cell != bucket + kWays; ++cell) {
      uint64_t found = __atomic_load_n(cell, __ATOMIC_RELAXED);
      if (found == 0 || found >> kKindBits != address) continue;
      if (!__atomic_compare_exchange_n(cell, &found, 0, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) break;
      kinds_[found % (1 << kKindBits)].live--;
      __atomic_sub_fetch(&held_, 1, __ATOMIC_RELAXED);
      return true;
    }
    return false;
  }

  // Whether the blocks of all kinds together hold 4 MB, or have lately reached a new high: above 1 MB at any
  // moment, or above 320 KiB for a whole second, which garbage between two collections seldom does.
  bool is_holding(uint64_t now) {
    constexpr int32_t kFew = 8, kSome = 24, kMany = 100;
    constexpr uint64_t kWindowNanos = 1'000'000'000, kLatelyNanos = 30 * kWindowNanos;
    const int32_t held = __atomic_load_n(&held_, __ATOMIC_RELAXED);
    const auto note = [&](int32_t count, int32_t least, int32_t& high) {
      if (count <= std::max(high, least)) return;
      high = std::min(count, kMany);
      holding_until_ = now + kLatelyNanos;
    };
    note(held, kSome, highest_peak_);
    floor_ = std::min(floor_, held);
    if (now >= window_end_) {
      note(floor_, kFew, highest_floor_);
      floor_ = held;
      window_end_ = now + kWindowNanos;
    }
    if (holding_until_ != 0 && now > holding_until_) {
      holding_until_ = 0;
      highest_floor_ =
          std::min(highest_floor_, held + kFew);  // Or what was once held would hide a later leak.
    }
    return holding_until_ != 0 || held >= kMany;
  }

 private:
  struct Kind {
    int32_t live;
    int32_t high;
    uint16_t share;  // Of its last kMemory candidates or so, those that found it at a new high. Of kWhole.
    uint16_t period;
  };

  static constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
  static constexpr int kKindBits = 9;  // A web application has a few hundred kinds.
  // The cells hold the candidates of 80 MB. What lives while that much more is kept may as well be kept too.
  static constexpr int kBucketBits = 9;
  static constexpr uint32_t kWays = 4;
  static constexpr uint32_t kWhole = 1 << 15;
  static constexpr uint32_t kMemory = 32;
  // A kind of which an eighth is kept has every candidate reported. So growth costs at most this many samples
  // for each kInterval, however much dies beside it.
  static constexpr uint64_t kGain = 8;
  static constexpr uint64_t kFadeNanos = 2'000'000'000;
  // After a burst, which is enough for 80 MB, the interval rises until such samples come once in a period.
  static constexpr uint64_t kBurstSamples = 2048;
  static constexpr uint64_t kPeriodNanos = 4'000'000;

  uint64_t* bucket_of(uint64_t address) { return cells_[address * kMixer >> (64 - kBucketBits)]; }

  uint64_t paid_until_;
  uint64_t holding_until_;
  uint64_t window_end_;
  int32_t held_;   // Cells in use.
  int32_t floor_;  // The fewest since the window began.
  int32_t highest_floor_;
  int32_t highest_peak_;
  uint32_t evictions_;
  Kind kinds_[1 << kKindBits];
  uint64_t cells_[1 << kBucketBits][kWays];  // Each is an address, followed by its kind.
};

}  // namespace allocprof::gate
