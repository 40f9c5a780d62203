// Which allocations the gate samples. Each call falls in a stratum (bpf/core/strata.h), whose interval is
// that of the process (pace.h) or a finer one of its own. A stub multiplies the size by the stratum's weight
// and subtracts that from the thread's countdown (countdown.h). If it cannot, the call comes here.
//
// Nothing here is locked. A race can leave a weight out of date, and that does no harm, because a sample is
// reported with the interval of the weight that the stubs were using.
#pragma once

#include <algorithm>
#include <cstdint>

#include "bpf/core/strata.h"
#include "gate/countdown.h"
#include "gate/pace.h"

namespace allocprof::gate {

// In place of a fixed interval: let the sampler choose.
inline constexpr uint64_t kAdaptive = ~uint64_t{0};

// How much of a countdown one byte covers, by stratum. With 0, every call comes to the sampler: either all of
// them are taken, or the weight has yet to be worked out.
class Weights {
 public:
  static constexpr uint64_t of(uint64_t interval) { return interval == 0 ? 0 : Countdown::kMean / interval; }

  uint64_t get(uint32_t stratum) const { return -__atomic_load_n(&negated_[stratum], __ATOMIC_RELAXED); }
  void set(uint32_t stratum, uint64_t weight) {
    // Other processors have the weights in their caches, and a forked child shares their pages.
    if (get(stratum) != weight) __atomic_store_n(&negated_[stratum], -weight, __ATOMIC_RELAXED);
  }

 private:
  uint64_t negated_[AP_STRATA];  // That saves the stubs a test for 0.
};

// As a stub works it out. A processor without lzcnt runs it as bsr, both there and here.
inline uint32_t stratum_of(uint64_t return_address, uint64_t sp, uint64_t size) {
  uint64_t zeros = 0;
  asm("lzcnt %1, %0" : "+r"(zeros) : "r"(size) : "cc");
  return ap_stratum_index(return_address, sp, zeros);
}

struct Decision {
  // The members of an ap_block from `interval` to `level`.
  uint64_t report() const { return interval | uint64_t{stratum} << 32 | uint64_t{level} << 48; }

  bool sampled;
  bool is_extra;  // The process's interval would have passed over it.
  uint32_t interval;
  uint16_t stratum;  // From 1; 0 if one interval applies to all calls.
  uint16_t level;
};

// All zero is the initial state.
class Sampler {
 public:
  struct Conditions {
    uint64_t interval;  // Or kAdaptive.
    uint64_t slowdown;  // See Pace::observe.
    int64_t tracked_blocks;
    uint64_t now;
  };

  struct Offer {
    uint64_t size;
    uint32_t stratum;  // From 0.
    bool is_nested;    // The allocator made the call, so it is never sampled.
    uint64_t seed;     // For a countdown that has not started; not 0.
  };

  Decision decide(Countdown& countdown, Weights& weights, const Conditions& conditions, const Offer& offer) {
    uint64_t interval = interval_of(offer.stratum, conditions);
    if (!countdown.started()) {
      countdown.random = offer.seed;
      countdown.draw();
    } else if (const uint64_t used = weights.get(offer.stratum); used != 0 && used != Weights::of(interval)) {
      interval = Countdown::kMean / used;
    }
    const uint64_t distance = countdown.distance(), covered = covered_by(offer.size, interval);
    const bool is_taken = covered > distance;
    if (is_taken) {
      countdown.draw();
    } else {
      countdown.set_distance(distance - covered);
    }

    Decision decision{is_taken && !offer.is_nested, false, static_cast<uint32_t>(interval), 0, 0};
    bool have_levels_fallen = false;
    if (conditions.interval == kAdaptive) {
      ap_stratum& stratum = strata_.all[offer.stratum];
      if (Pace::least_interval(conditions.tracked_blocks) <= own_interval(offer.stratum))
        decision.stratum = static_cast<uint16_t>(offer.stratum + 1);
      decision.is_extra = is_taken && covered_by(offer.size, shared_interval(conditions)) <= distance;
      if (decision.is_extra) ap_count_extra_sample(&strata_, &stratum);
      decision.level = static_cast<uint16_t>(ap_stratum_level(&strata_, &stratum));
      pace_.observe(conditions.now, decision.sampled && !decision.is_extra, conditions.slowdown);
      have_levels_fallen =
          ap_lower_levels(&strata_, conditions.now, std::max<uint64_t>(conditions.slowdown, 1));
    }
    if (const uint64_t shared = shared_interval(conditions); have_levels_fallen || ~shared != weighed_for_) {
      for (uint32_t stale = 0; stale < AP_STRATA; stale++) weights.set(stale, 0);
      weighed_for_ = ~shared;
    }
    weights.set(offer.stratum, Weights::of(interval_of(offer.stratum, conditions)));
    return decision;
  }

  // No stratum's interval is coarser than this. While it is 0, every call is taken.
  uint64_t shared_interval(const Conditions& conditions) const {
    if (conditions.interval == kAdaptive) return pace_.interval(conditions.tracked_blocks);
    if (conditions.interval == 0) return 0;
    return std::max(conditions.interval, Pace::least_interval(conditions.tracked_blocks));
  }

  // These two are for the blocks of extra samples, by Decision::stratum.
  void on_tracked(uint16_t stratum) { __atomic_add_fetch(&numbered(stratum).live, 1, __ATOMIC_RELAXED); }
  void on_freed(uint16_t stratum) {
    // A large structure that is freed at once should not count against its stratum for long.
    constexpr uint16_t kMostFreed = 16;
    ap_stratum& counts = numbered(stratum);
    if (counts.live != 0) __atomic_sub_fetch(&counts.live, 1, __ATOMIC_RELAXED);
    if (counts.freed < kMostFreed) counts.freed++;
  }

 private:
  static uint64_t covered_by(uint64_t size, uint64_t interval) {
    uint64_t product = 0;
    const bool overflows =
        __builtin_mul_overflow(std::max<uint64_t>(size, 1), Weights::of(interval), &product);
    return overflows || interval == 0 ? UINT64_MAX : product;
  }

  ap_stratum& numbered(uint16_t stratum) { return strata_.all[(stratum - 1U) % AP_STRATA]; }

  uint64_t own_interval(uint32_t stratum) const {
    return ap_level_interval(ap_stratum_level(&strata_, &strata_.all[stratum]));
  }

  uint64_t interval_of(uint32_t stratum, const Conditions& conditions) const {
    const uint64_t shared = shared_interval(conditions);
    if (conditions.interval != kAdaptive) return shared;
    return std::min(shared, std::max(own_interval(stratum), Pace::least_interval(conditions.tracked_blocks)));
  }

  Pace pace_;
  uint64_t weighed_for_;  // The shared interval of the weights, inverted so that at first it matches none.
  ap_strata strata_;
};

}  // namespace allocprof::gate
