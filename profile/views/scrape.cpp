#include "profile/views/scrape.h"

#include <algorithm>

#include "profile/model/summary.h"

namespace allocprof::profile {
namespace {

// Builds a profile whose sums belong to no process.
class StackSums {
 public:
  explicit StackSums(const Scope& scope) : profile_(scope.profile()) {
    profile_.samples.clear();
    profile_.images.clear();
    profile_.pages = nullptr;
    for (const wire::Image* image : scope.images()) profile_.images.push_back(*image);
    profile_.sample_bytes = summarize(scope).sample_bytes();
  }

  // Stacks are numbered alike in all of a daemon's profiles; labels need not be.
  Sample& sum_for(const Sample& sample, const Profile& source) {
    const auto [entry, added] = positions_.try_emplace(
        {sample.stack, source.labels[sample.allocator], source.labels[sample.type]}, profile_.samples.size());
    if (!added) return profile_.samples[entry->second];
    return profile_.samples.emplace_back(Sample{.stack = sample.stack,
                                                .allocator = label(source, sample.allocator),
                                                .type = label(source, sample.type),
                                                .is_size_estimated = sample.is_size_estimated});
  }

  Profile& profile() { return profile_; }

 private:
  uint32_t label(const Profile& source, uint32_t number) {
    std::vector<std::string>& labels = profile_.labels;
    if (number < labels.size() && labels[number] == source.labels[number]) return number;
    labels.push_back(source.labels[number]);
    return static_cast<uint32_t>(labels.size() - 1);
  }

  Profile profile_;
  absl::flat_hash_map<std::tuple<uint32_t, std::string_view, std::string_view>, size_t> positions_;
};

}  // namespace

Profile with_steady_counters(const Scope& scope) {
  StackSums sums(scope);
  Profile& result = sums.profile();
  for (const Sample& sample : scope.profile().samples) {
    const auto [allocator, holder] = scope.share(sample);
    if (allocator) sums.sum_for(sample, scope.profile()).allocated += sample.allocated;
    if (!holder) continue;
    result.samples.push_back(sample);
    result.samples.back().allocated = {};
  }
  for (std::vector<uint32_t>& holders : result.holder_sets)
    std::erase_if(holders, [&](uint32_t id) { return !scope.member(id).holds; });
  return std::move(result);
}

Profile change_between(const Scope& earlier, const Scope& later) {
  StackSums sums(later);
  for (const Scope* scope : {&later, &earlier}) {
    const double sign = scope == &later ? 1 : -1;
    for (const Sample& sample : scope->profile().samples) {
      const auto [allocator, holder] = scope->share(sample);
      if (!allocator && !holder) continue;
      Sample& sum = sums.sum_for(sample, scope->profile());
      // Earlier allocations are among the later ones, so their error cancels; that of live blocks may not.
      const Amount &made = sample.allocated, &live = sample.live;
      if (allocator)
        sum.allocated += {sign * made.objects, sign * made.bytes, sign * made.variance, sign * made.waste};
      if (holder) sum.live += {sign * live.objects, sign * live.bytes, live.variance, sign * live.waste};
      if (holder && scope == &later) sum.unknown += sample.unknown;
    }
  }
  for (Sample& sum : sums.profile().samples) sum.allocated.variance = std::max(sum.allocated.variance, 0.0);
  sums.profile().start_unix_nanos = earlier.profile().time_unix_nanos;
  return std::move(sums.profile());
}

}  // namespace allocprof::profile
