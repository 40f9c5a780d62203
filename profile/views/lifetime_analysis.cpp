#include "profile/views/lifetime_analysis.h"

#include <absl/container/flat_hash_set.h>
#include <fmt/core.h>

#include <algorithm>

#include "base/units.h"
#include "profile/model/doubted_lines.h"

namespace allocprof::profile {
namespace {

void write_shape(const LifetimeSums& sums, wire::Shape& shape) {
  shape.mutable_sizes()->Add(sums.sizes.begin(), sums.sizes.end());
  shape.mutable_ages()->Add(sums.ages.begin(), sums.ages.end());
  shape.mutable_lifetimes()->Add(sums.lifetimes.begin(), sums.lifetimes.end());
  shape.set_short_lived_bytes(sums.short_lived_bytes);
}

// Returns pairs of an image and a stack, for the images that have only some of their allocators in windows.
absl::flat_hash_set<std::pair<uint32_t, uint32_t>> stacks_with_missed_frees(const Scope& scope) {
  absl::flat_hash_set<std::pair<uint32_t, uint32_t>> stacks;
  const auto is_mixed = [&](const wire::Image* image) {
    const WindowEffects& windows = scope.member(image->id()).windows;
    return windows.has_unknown_live && windows.has_known_live;
  };
  if (std::ranges::none_of(scope.images(), is_mixed)) return stacks;
  for (const Sample& sample : scope.profile().samples) {
    if (scope.window_effects(scope.member(sample.image), sample).has_unknown_live)
      stacks.insert({sample.image, sample.stack});
  }
  return stacks;
}

// Returns pairs of an image and a stack whose live blocks may be dead objects on a free list.
absl::flat_hash_set<std::pair<uint32_t, uint32_t>> stacks_with_reused_blocks(const Profile& profile) {
  absl::flat_hash_set<std::pair<uint32_t, uint32_t>> stacks;
  for (const Sample& sample : profile.samples) {
    if (!sample.live.empty() && is_line_doubted(profile.labels[sample.type]))
      stacks.insert({sample.image, sample.stack});
  }
  return stacks;
}

// Names the process that has grown most where we cannot see; empty if none has.
std::string unseen_growth_text(const Scope& scope) {
  const auto bytes = [](const wire::Image* image) { return image->unseen_growth().bytes(); };
  const auto most = std::ranges::max_element(scope.images(), {}, bytes);
  if (most == scope.images().end() || bytes(*most) == 0) return {};
  const wire::UnseenGrowth& growth = (*most)->unseen_growth();
  return fmt::format("process {} grew by {} in {} where allocations are not seen: in {}", (*most)->pid(),
                     format_size(static_cast<double>(growth.bytes())),
                     format_seconds(static_cast<double>(growth.nanos()) / 1e9), growth.where());
}

}  // namespace

LifetimeAnalysis::LifetimeAnalysis(const Scope& scope, const wire::Query& query, SiteFinder& sites)
    : scope_(scope), question_(query.question()) {
  const auto& stats = scope.profile().stats;
  const auto is_by_type = [](wire::Grouping by) { return by == wire::BY_TYPE; };
  if (!stats || is_by_type(query.by()) || (query.has_within() && is_by_type(query.within().by()))) return;
  for (const auto& watch : stats->image_stats()) {
    if (scope.member(watch.image()).holds) image_stats_[watch.image()] = &watch;
  }
  for (const auto& record : stats->stack_stats()) {
    const uint64_t image_key = record.image();
    const auto keys = [&](wire::Grouping by) {
      return by == wire::BY_PROCESS ? std::span<const uint64_t>(&image_key, 1)
                                    : sites.keys(record.stack(), by);
    };
    if (!image_stats_.contains(record.image()) || !scope.is_in_focus(record.stack())) continue;
    if (query.has_within() && std::ranges::count(keys(query.within().by()), query.within().key()) == 0)
      continue;
    if (question_ == wire::Query::SHAPE) {
      entries_.push_back({0, record.image(), &record});
      continue;
    }
    for (const uint64_t key : keys(query.by())) entries_.push_back({key, record.image(), &record});
  }
  if (question_ != wire::Query::SHAPE) judge_parts();
}

void LifetimeAnalysis::judge_parts() {
  std::ranges::sort(entries_, {}, [](const Entry& entry) { return std::pair(entry.key, entry.image); });
  const bool lost_frees = std::ranges::any_of(scope_.profile().health.losses(), [](const auto& loss) {
    return loss.first.starts_with("frees") && loss.second > 0;
  });
  const auto missed = stacks_with_missed_frees(scope_);
  const auto reused = stacks_with_reused_blocks(scope_.profile());
  // CPython keeps this many dead tuples of each length, and far fewer of its other types.
  constexpr double kLongestFreeList = 2000;
  parts_.reserve(entries_.size());
  part_ranges_.reserve(entries_.size());
  absl::flat_hash_map<uint32_t, std::vector<Judgement*>> by_image;
  for (uint32_t first = 0, end = 0; first < entries_.size(); first = end) {
    const Entry& entry = entries_[first];
    while (end < entries_.size() && entries_[end].key == entry.key && entries_[end].image == entry.image)
      ++end;
    const LifetimeSums sums = sums_of(first, end);
    const auto number = static_cast<uint32_t>(parts_.size());
    RowInProcess& part = parts_.emplace_back(
        RowInProcess{entry.image, first, end, sums.lifetimes[0], judge(sums, *image_stats_[entry.image])});
    const Scope::Member& member = scope_.member(entry.image);
    const bool is_leak = verdict_of(part.judgement.reason) == wire::Finding::LEAK;
    const auto is_missed = [&](const Entry& one) {
      return missed.contains({one.image, one.record->stack()});
    };
    const auto keeps_only_reused = [&](const Entry& one) {
      return reused.contains({one.image, one.record->stack()}) || one.record->live_samples() == 0;
    };
    if (is_leak && part.judgement.live_objects <= kLongestFreeList &&
        std::all_of(entries_.begin() + first, entries_.begin() + end, keeps_only_reused))
      part.judgement.reason = Reason::kMayBeFreeList;
    if (member.windows.is_live_unknown() ||
        std::any_of(entries_.begin() + first, entries_.begin() + end, is_missed) ||
        (is_leak && lost_frees && member.image && member.image->lost_events() > 0))
      part.judgement = {Reason::kFreesWereMissed};
    by_image[entry.image].push_back(&part.judgement);
    part_ranges_.try_emplace(entry.key, number, number).first->second.second++;
  }
  for (const auto& [image, judgements] : by_image) {
    const SmallestLeak smallest = smallest_leak(judgements, *image_stats_[image], scope_.member(image).image);
    smallest_.blocks = std::max(smallest_.blocks, smallest.blocks);
    smallest_.bytes_per_second = std::max(smallest_.bytes_per_second, smallest.bytes_per_second);
    const wire::Image* described = scope_.member(image).image;
    if (!scope_.selection().cumulative()) {
      weigh_suspects(judgements, *image_stats_[image], described);
      continue;
    }
    // Cumulative rows hold the same blocks, so together they would explain one free many times.
    for (Judgement* judgement : judgements) weigh_suspects({&judgement, 1}, *image_stats_[image], described);
  }
  for (const auto& [key, range] : part_ranges_) {
    std::ranges::sort(
        parts_.begin() + range.first, parts_.begin() + range.second, {}, [](const RowInProcess& one) {
          return std::tuple(verdict_of(one.judgement.reason), -one.judgement.live_bytes, one.image);
        });
  }
}

LifetimeSums LifetimeAnalysis::sums_of(uint32_t first_entry, uint32_t end_entry) const {
  LifetimeSums sums;
  for (uint32_t at = first_entry; at < end_entry; ++at) sums.add(*entries_[at].record);
  return sums;
}

std::span<const LifetimeAnalysis::RowInProcess> LifetimeAnalysis::parts_of(uint64_t key) const {
  const auto found = part_ranges_.find(key);
  if (found == part_ranges_.end()) return {};
  return std::span(parts_).subspan(found->second.first, found->second.second - found->second.first);
}

Reason LifetimeAnalysis::reason_without_ages(const Sample* sample) const {
  if (sample == nullptr || !scope_.profile().stats) return Reason::kNoAges;
  const Scope::Member* holder = scope_.share(*sample).holder;
  if (scope_.window_effects(holder ? *holder : scope_.member(sample->image), *sample).has_unknown_live)
    return Reason::kFreesWereMissed;
  if (holder == nullptr && !scope_.member(sample->image).running()) return Reason::kEnded;
  if (holder == nullptr || sample->live.empty()) return Reason::kKeepsNothing;
  return holder->image && holder->image->id() != sample->image ? Reason::kOnlyInherited : Reason::kNoAges;
}

LifetimeAnalysis::Ranking LifetimeAnalysis::ranking(uint64_t key, const Sample* sample) const {
  const std::span<const RowInProcess> parts = parts_of(key);
  const auto verdict = verdict_of(parts.empty() ? reason_without_ages(sample) : parts[0].judgement.reason);
  Ranking ranking{question_ == wire::Query::LEAKS ? static_cast<double>(verdict) : 0};
  for (const RowInProcess& one : parts) {
    if (question_ == wire::Query::CHURN) ranking.rank -= one.short_lived;
    if (verdict_of(one.judgement.reason) == verdict) ranking.growth += one.judgement.growth;
  }
  return ranking;
}

void LifetimeAnalysis::write_finding(std::span<const RowInProcess> parts, wire::Finding& finding) const {
  const RowInProcess& first = parts[0];
  const LifetimeSums sums = sums_of(first.first_entry, first.end_entry);
  const wire::HeapStats::ImageStats& watch = *image_stats_.at(first.image);
  finding.set_verdict(verdict_of(first.judgement.reason));
  finding.set_reason(reason_text(first.judgement, sums, watch));
  finding.set_processes(static_cast<uint32_t>(parts.size()));
  finding.set_window_seconds(static_cast<double>(watch.window_nanos()) / 1e9);
  for (const double bytes : live_series(sums, watch)) finding.add_live_bytes(bytes);
  for (const RowInProcess& one : parts) {
    const wire::Image* image = scope_.member(one.image).image;
    if (image && verdict_of(one.judgement.reason) == finding.verdict()) finding.add_pids(image->pid());
  }
}

void LifetimeAnalysis::describe(const Sample* sample, wire::Row& row) const {
  if (question_ == wire::Query::SHAPE) return;
  const std::span<const RowInProcess> parts = parts_of(row.key());
  wire::Finding& finding = *row.mutable_finding();
  if (parts.empty()) {
    const Judgement judgement{reason_without_ages(sample)};
    finding.set_verdict(verdict_of(judgement.reason));
    finding.set_reason(reason_text(judgement, {}, {}));
    return;
  }
  write_finding(parts, finding);
  write_shape(sums_of(std::ranges::min(parts, {}, &RowInProcess::first_entry).first_entry,
                      std::ranges::max(parts, {}, &RowInProcess::end_entry).end_entry),
              *row.mutable_shape());
}

void LifetimeAnalysis::describe_total(wire::Row& total) const {
  if (question_ == wire::Query::LEAKS) {
    wire::Finding& finding = *total.mutable_finding();
    finding.set_smallest_leak_blocks(smallest_.blocks);
    finding.set_smallest_leak_rate(smallest_.bytes_per_second);
    finding.set_reason(unseen_growth_text(scope_));
  }
  if (!entries_.empty())
    write_shape(sums_of(0, static_cast<uint32_t>(entries_.size())), *total.mutable_shape());
}

}  // namespace allocprof::profile
