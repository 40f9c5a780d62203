#include "profile/views/tally.h"

#include <algorithm>
#include <cmath>

#include "profile/model/doubted_lines.h"

namespace allocprof::profile {
namespace {

// A figure of 0 is an estimate too, so both columns get the doubt whichever of them had samples.
void allow_for(const Amount& unseen, const Scope& scope, const Scope::Member& member, Group& group) {
  group.allocated.allow_for(unseen);
  if (!member.holds) return;
  group.live.allow_for(unseen);
  group.live.allow_for({.interval = static_cast<float>(scope.profile().health.live_table_threshold_bytes())});
}

// A process with no sample still has its row, and may still have allocated between samples or windows.
void add_process(const Scope& scope, const Scope::Member& member, Group& group) {
  group.windows |= member.windows;
  allow_for(member.unseen, scope, member, group);
  if (const double variance = member.image->peak_variance(); std::isnormal(variance) && variance > 0)
    group.live.variance += variance;
}

bool is_by_stack(wire::Grouping by) { return by != wire::BY_PROCESS && by != wire::BY_TYPE; }

// A group's blocks whose line is in doubt. They may all be another line's, so its bar is at least their size.
struct Doubted {
  void add(const Scope& scope, const Sample& sample, bool is_allocated, bool is_held) {
    if (is_allocated) allocated += scope.sized(sample, sample.allocated).bytes;
    if (is_held) live += scope.sized(sample, sample.live).bytes;
  }
  void widen(Group& group) const {
    group.allocated.variance += std::pow(allocated / kDeviationsIn95Percent, 2);
    group.live.variance += std::pow(live / kDeviationsIn95Percent, 2);
  }

  double allocated = 0;
  double live = 0;
};

std::vector<uint64_t> type_keys(const Profile& profile) {
  std::vector<uint64_t> keys;
  keys.reserve(profile.labels.size());
  for (const std::string& label : profile.labels) keys.push_back(text_key(type_name(label)));
  return keys;
}

void add_processes(const Scope& scope, Group& total) {
  uint64_t lost = 0;
  for (const wire::Image* image : scope.images()) {
    add_process(scope, scope.member(image->id()), total);
    lost += image->lost_events();
  }
  if (scope.is_whole()) lost = std::max(lost, scope.profile().health.lost_events());
  total.allocated.lost = total.live.lost = static_cast<float>(lost);
}

}  // namespace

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
  const std::vector<uint64_t> key_of_type = type_keys(profile);
  uint64_t only_key = 0;
  const auto keys_of = [&](const Sample& sample, const Scope::Member& member,
                           wire::Grouping by) -> std::span<const uint64_t> {
    if (is_by_stack(by)) return sites.keys(sample.stack, by);
    only_key = by == wire::BY_TYPE ? key_of_type[sample.type] : member.image ? member.image->id() : 0;
    return {&only_key, 1};
  };
  const auto size_of = [](const Sample& sample) {
    return std::pair(sample.live.bytes, sample.allocated.bytes);
  };
  const bool is_within_stacks =
      (query.has_within() && is_by_stack(query.within().by())) || !scope.selection().focus().empty();
  absl::flat_hash_map<uint64_t, Doubted> doubted;
  Doubted all_doubted;
  const auto count = [&](const Sample& sample, const Scope::Member& member, bool allocated, bool held) {
    if (!allocated && !held) return;
    if (query.has_within() &&
        std::ranges::count(keys_of(sample, member, query.within().by()), query.within().key()) == 0)
      return;
    const WindowEffects effects = scope.window_effects(member, sample);
    if (held && !effects.has_unknown_live) result.known_live += scope.sized(sample, sample.live);
    const Amount unseen = scope.unseen(sample);
    const auto add_to = [&](Group* group) {
      if (!group->sample || size_of(sample) >= size_of(*group->sample)) group->sample = &sample;
      group->windows |= effects;
      allow_for(unseen, scope, member, *group);
      if (allocated) group->allocated += scope.sized(sample, sample.allocated);
      if (held) group->live += scope.sized(sample, sample.live);
      if (held) group->unknown += sample.unknown;
    };
    for (const uint64_t key : keys_of(sample, member, query.by())) add_to(&group_at(key));
    add_to(&result.total);
    if (!is_line_doubted(profile.labels[sample.type])) return;
    for (const uint64_t key : keys_of(sample, member, query.by()))
      doubted[key].add(scope, sample, allocated, held);
    all_doubted.add(scope, sample, allocated, held);
  };

  if (!query.has_within()) add_processes(scope, result.total);
  if (!query.has_within() && query.by() == wire::BY_PROCESS) {
    for (const wire::Image* image : scope.images()) {
      const Scope::Member& member = scope.member(image->id());
      if (member.holds && image->end() != wire::Image::EXECUTED)
        add_process(scope, member, group_at(image->id()));
    }
  }
  for (const Sample& sample : profile.samples) {
    const auto [allocator, holder] = scope.share(sample);
    const bool allocated = allocator && !sample.allocated.empty();
    const bool held = holder && !(sample.live.empty() && sample.unknown.empty());
    if (allocated) count(sample, *allocator, true, held && holder == allocator);
    if (held && !(allocated && holder == allocator)) count(sample, *holder, false, true);
  }
  if (is_within_stacks) all_doubted.widen(result.total);
  if (is_within_stacks || is_by_stack(query.by())) {
    for (const auto& [key, doubt] : doubted) doubt.widen(group_at(key));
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
  for (const wire::Image* image : scope.images()) {
    if (const Scope::Member& member = scope.member(image->id()); member.holds)
      by_image[image->id()].allow_for(member.unseen);
  }
  return by_image;
}

}  // namespace allocprof::profile
