#include "profile/views/tally.h"

#include <algorithm>

namespace allocprof::profile {

Tally tally(const Scope& scope, const wire::Query& query, SiteFinder& sites) {
  const Profile& profile = scope.profile();
  Tally result;
  absl::flat_hash_map<uint64_t, uint32_t> positions;
  if (query.by() == wire::BY_STACK && !query.has_within()) {
    positions.reserve(profile.samples.size());
    result.groups.reserve(profile.samples.size());
  }
  const auto group_at = [&](uint64_t key) -> Group& {
    const auto [position, added] = positions.try_emplace(key, result.groups.size());
    return added ? result.groups.emplace_back(Group{.key = key}) : result.groups[position->second];
  };
  uint64_t only_key = 0;
  const auto keys_of = [&](const Sample& sample, const Scope::Member& member,
                           wire::Grouping by) -> std::span<const uint64_t> {
    if (by != wire::BY_PROCESS && by != wire::BY_TYPE) return sites.keys(sample.stack, by);
    only_key = by == wire::BY_TYPE ? text_key(profile.labels[sample.type])
               : member.image      ? member.image->id()
                                   : 0;
    return {&only_key, 1};
  };
  const auto size_of = [](const Sample& sample) {
    return std::pair(sample.live.bytes, sample.allocated.bytes);
  };
  const auto count = [&](const Sample& sample, const Scope::Member& member, bool allocated, bool held) {
    if (!allocated && !held) return;
    if (query.has_within() &&
        std::ranges::count(keys_of(sample, member, query.within().by()), query.within().key()) == 0)
      return;
    const WindowEffects effects = scope.window_effects(member, sample);
    if (held && !effects.has_unknown_live) result.known_live += scope.sized(sample, sample.live);
    const auto add_to = [&](Group* group) {
      if (!group->sample || size_of(sample) >= size_of(*group->sample)) group->sample = &sample;
      group->windows |= effects;
      if (allocated) group->allocated += scope.sized(sample, sample.allocated);
      if (held) group->live += scope.sized(sample, sample.live);
      if (held) group->unknown += sample.unknown;
    };
    for (const uint64_t key : keys_of(sample, member, query.by())) add_to(&group_at(key));
    add_to(&result.total);
  };

  // A process with no sample still has its row, and may still have allocated between windows.
  if (!query.has_within()) {
    for (const wire::Image* image : scope.images()) {
      const Scope::Member& member = scope.member(image->id());
      result.total.windows |= member.windows;
      if (query.by() == wire::BY_PROCESS && member.holds && image->end() != wire::Image::EXECUTED)
        group_at(image->id()).windows |= member.windows;
    }
  }
  for (const Sample& sample : profile.samples) {
    const auto [allocator, holder] = scope.share(sample);
    const bool allocated = allocator && !sample.allocated.empty();
    const bool held = holder && !(sample.live.empty() && sample.unknown.empty());
    if (allocated) count(sample, *allocator, true, held && holder == allocator);
    if (held && !(allocated && holder == allocator)) count(sample, *holder, false, true);
  }
  return result;
}

absl::flat_hash_map<uint32_t, Amount> holdings(const Scope& scope) {
  const Profile& profile = scope.profile();
  absl::flat_hash_map<uint32_t, Amount> by_image;
  std::vector<Amount> by_set(profile.holder_sets.size());
  for (const Sample& sample : profile.samples) {
    if (!scope.share(sample).holder) continue;
    (sample.holders == 0 ? by_image[sample.image] : by_set[sample.holders]) +=
        scope.sized(sample, sample.live);
  }
  for (size_t set = 1; set < by_set.size(); ++set) {
    for (const uint32_t id : profile.holder_sets[set]) {
      if (scope.member(id).holds) by_image[id] += by_set[set];
    }
  }
  return by_image;
}

}  // namespace allocprof::profile
