// The sampling intervals that one image's stacks have met, which say how much of each may have gone unseen.
//
// A stack's own samples cannot say that. It may have been counted in full while the process was quiet, and
// never sampled again once a busy neighbour had made their stratum coarse (see bpf/core/strata.h). So this
// notes which strata each stack falls in, and how coarse each stratum has been, whoever's samples showed it.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <cstdint>

namespace allocprof::heap {

// How one allocation came to be sampled.
struct Sampling {
  uint64_t interval = 0;       // 0 if every call was taken.
  uint16_t stratum = 0;        // 0 if one interval applied to all of its allocator's calls.
  uint64_t next_interval = 0;  // The stratum's own from here on; the process's may be finer.
};

class Intervals {
 public:
  // Looks up the interval of a stack. It is 0 if nothing is known of it, and otherwise at least 1.
  class ByStack {
   public:
    explicit ByStack(const Intervals& intervals);
    double find(uint32_t stack, uint8_t allocator) const;

   private:
    const Intervals& intervals_;
    absl::flat_hash_map<uint32_t, float> stratified_;
  };

  void add(uint32_t stack, uint8_t allocator, const Sampling& sampling);
  // Blocks of any stack were dropped at random, and one was kept for about this many bytes.
  void add_thinning(double bytes);
  void merge(const Intervals& other);
  // The interval that most of the image's bytes have met; 0 if every call was taken.
  double overall() const;

 private:
  // A mean of intervals by the bytes that met them, so that neither a long quiet spell nor one odd moment
  // decides it. Each sample stands for about an interval of bytes.
  struct Mean {
    double get() const { return sum > 0 ? squares / sum : 0; }

    double sum = 0;
    double squares = 0;
  };
  using MeanKey = std::pair<uint8_t, bool>;  // The allocator, and whether it was stratified.

  double mean(MeanKey key) const;

  absl::flat_hash_map<MeanKey, Mean> means_;
  absl::flat_hash_set<std::pair<uint32_t, uint16_t>> strata_of_stacks_;
  absl::flat_hash_map<uint16_t, uint64_t> coarsest_;  // By stratum; absent while it is 0.
  double thinning_bytes_ = 0;
};

}  // namespace allocprof::heap
