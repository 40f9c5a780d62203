#include "daemon/heap/intervals.h"

#include <algorithm>

namespace allocprof::heap {

void Intervals::add(uint32_t stack, uint8_t allocator, const Sampling& sampling) {
  if (sampling.interval != 0) {
    const auto interval = static_cast<double>(sampling.interval);
    Mean& sums = means_[{allocator, sampling.stratum != 0}];
    sums.sum += interval;
    sums.squares += interval * interval;
  }
  if (sampling.stratum == 0) return;
  strata_of_stacks_.insert({stack, sampling.stratum});
  if (const uint64_t interval = std::max(sampling.interval, sampling.next_interval); interval != 0) {
    uint64_t& coarsest = coarsest_[sampling.stratum];
    coarsest = std::max(coarsest, interval);
  }
}

void Intervals::add_thinning(double bytes) { thinning_bytes_ = std::max(thinning_bytes_, bytes); }

void Intervals::merge(const Intervals& other) {
  for (const auto& [key, sums] : other.means_) {
    means_[key].sum += sums.sum;
    means_[key].squares += sums.squares;
  }
  strata_of_stacks_.insert(other.strata_of_stacks_.begin(), other.strata_of_stacks_.end());
  for (const auto& [stratum, interval] : other.coarsest_) {
    uint64_t& coarsest = coarsest_[stratum];
    coarsest = std::max(coarsest, interval);
  }
  add_thinning(other.thinning_bytes_);
}

double Intervals::mean(MeanKey key) const {
  const auto found = means_.find(key);
  return found == means_.end() ? 0 : found->second.get();
}

double Intervals::overall() const {
  double largest = thinning_bytes_;
  for (const auto& [key, sums] : means_) largest = std::max(largest, sums.get());
  return largest;
}

Intervals::ByStack::ByStack(const Intervals& intervals) : intervals_(intervals) {
  // No stratum is sampled more coarsely than its process. That begins at 4 KiB, before any sample shows it.
  double shared = 4096;
  for (const auto& [key, sums] : intervals.means_) {
    if (key.second) shared = std::max(shared, sums.get());
  }
  stratified_.reserve(intervals.strata_of_stacks_.size());
  for (const auto& [stack, stratum] : intervals.strata_of_stacks_) {
    const auto coarsest = intervals.coarsest_.find(stratum);
    const double own = coarsest == intervals.coarsest_.end() ? 1 : static_cast<double>(coarsest->second);
    float& interval = stratified_[stack];
    interval = std::max(interval, static_cast<float>(std::min(own, shared)));
  }
}

double Intervals::ByStack::find(uint32_t stack, uint8_t allocator) const {
  const auto found = stratified_.find(stack);
  const double own = found != stratified_.end() ? found->second : intervals_.mean({allocator, true});
  return std::max({own, intervals_.mean({allocator, false}), intervals_.thinning_bytes_});
}

}  // namespace allocprof::heap
