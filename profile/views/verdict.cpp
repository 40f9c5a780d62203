#include "profile/views/verdict.h"

#include <fmt/core.h>

#include <cmath>
#include <numeric>
#include <span>

#include "base/units.h"

namespace allocprof::profile {
namespace {

using ImageStats = wire::HeapStats::ImageStats;

// With fewer, chance decides which windows have a sample.
constexpr uint64_t kFewestSamples = 10;
// Growth below this share of its earlier rate is slowing. The room below 1 is for uneven load and sampling.
constexpr double kSteadyShare = 0.6;
// A leaking site may still free the odd old block, so up to one in this many is ignored.
constexpr double kNegligibleOneIn = 50;

double sum_of(std::span<const double> values) { return std::accumulate(values.begin(), values.end(), 0.0); }
double mean_of(std::span<const double> values) { return sum_of(values) / static_cast<double>(values.size()); }
double in_seconds(uint64_t nanos) { return static_cast<double>(nanos) / 1e9; }

template <size_t N>
void add_list(std::array<double, N>& sums, const google::protobuf::RepeatedField<int64_t>& values) {
  for (int at = 0; at < std::min<int>(N, values.size()); ++at) sums[at] += static_cast<double>(values[at]);
}

// Returns the horizon: the age past which the site almost never frees a block.
uint64_t horizon_of(const LifetimeSums& sums, double live_objects) {
  double older = 0;
  for (size_t bucket = kAgeBuckets - 1; bucket > 0; --bucket) {
    older += sums.lifetimes[bucket];
    if (older <= live_objects / kNegligibleOneIn) continue;
    return std::min(sums.longest_life_nanos,
                    bucket < kAgeEdgesNanos.size() ? kAgeEdgesNanos[bucket] : UINT64_MAX);
  }
  return std::min(sums.longest_life_nanos, kShortLifeNanos);
}

// `old` are the survivors of the windows that lie past the horizon.
Reason judge_survivors(std::span<const double> old, Judgement& judgement) {
  std::array<size_t, kWindows> active{};
  size_t count = 0;
  for (size_t window = 0; window < old.size(); ++window) {
    if (old[window] > 0) active[count++] = window;
  }
  judgement.windows = static_cast<int>(count);
  judgement.old_windows = static_cast<int>(old.size());
  if (count > 0) judgement.old_bytes = sum_of(old.subspan(active[0] + 1));
  if (judgement.windows < kFewestWindows || active[count - 2] < old.size() / 2) return Reason::kTooFewWindows;
  const size_t last = active[count - 1];
  const size_t usual_gap = std::max(last - active[count - 2], active[count - 2] - active[count - 3]);
  if (old.size() - 1 - last > usual_gap) return Reason::kSlowing;
  // The first window may hold all that the program set up.
  const auto growing = old.subspan(active[0] + 1, last - active[0]);
  const size_t half = growing.size() / 2;
  const bool keeps_pace = mean_of(growing.subspan(half)) >= kSteadyShare * mean_of(growing.first(half));
  return keeps_pace ? Reason::kLeavesBlocksBehind : Reason::kSlowing;
}

Reason judge_turnover(const LifetimeSums& sums, const ImageStats& watch, Judgement& judgement,
                      size_t windows) {
  const auto changes = std::span(sums.changes).first(windows);
  const double early = sum_of(changes.first(windows / 2));
  const double late = sum_of(changes.subspan(windows / 2));
  const auto rises = std::ranges::count_if(changes, [](double change) { return change > 0; });
  const bool falls = std::ranges::min(changes) < -judgement.live_bytes / kNegligibleOneIn;
  if (falls || rises < kFewestWindows || late < kSteadyShare * early) return Reason::kFreesOldBlocks;
  // A few buffers that realloc has replaced several times each are growing arrays, not a cache.
  constexpr double kFewBlocks = 16;
  if (!judgement.is_sampled && judgement.live_objects <= kFewBlocks &&
      sum_of(sums.lifetimes) >= 3 * judgement.live_objects) {
    judgement.evidence = static_cast<double>(rises);
    judgement.old_bytes = judgement.live_bytes;
    return Reason::kBlockKeepsGrowing;
  }
  const bool replaces_unseen = (watch.late() && !watch.sees_unmatched_frees()) ||
                               static_cast<double>(watch.unmatched_frees()) >= judgement.live_objects / 2;
  return replaces_unseen ? Reason::kFreesOldBlocks : Reason::kGrowsAndFrees;
}

// A full cache that evicts its oldest blocks leaves new ones behind in every window, but does not grow.
bool only_replaces(const LifetimeSums& sums, std::span<const double> old) {
  const size_t middle = old.size() / 2;
  return sum_of(std::span(sums.changes).subspan(middle)) < sum_of(old.subspan(middle)) / 2;
}

// Only totals are kept of the samples, so they are taken to be spread as the bytes are.
double samples_left_behind(const LifetimeSums& sums, std::span<const double> old, size_t windows,
                           const Judgement& judgement) {
  const double old_share = std::min(1.0, static_cast<double>(old.size() + 1) / static_cast<double>(windows));
  const auto samples = static_cast<double>(sums.live_samples);
  return std::min(samples, 1 + samples * old_share * judgement.old_bytes / sum_of(old));
}

Reason find_reason(const LifetimeSums& sums, const ImageStats& watch, Judgement& judgement) {
  const size_t windows = watch.nanos() / watch.window_nanos() + 1;
  // These lived over 10 ms, and so were more than temporaries.
  const double kept_a_while = sum_of(std::span(sums.lifetimes).subspan(2));
  const bool frees_old =
      kept_a_while > judgement.live_objects / kNegligibleOneIn && kept_a_while > sum_of(sums.lifetimes) / 100;
  if (judgement.live_objects == 0) return frees_old ? Reason::kFreesOldBlocks : Reason::kKeepsNothing;
  judgement.freed_share = kept_a_while / (kept_a_while + judgement.live_objects);
  if (watch.nanos() < kShortestWatchNanos || windows < size_t{2} * kFewestWindows) return Reason::kTooShort;

  const uint64_t horizon = std::min(horizon_of(sums, judgement.live_objects), watch.nanos());
  const auto old = std::span(sums.survivors).first((watch.nanos() - horizon) / watch.window_nanos());
  const Reason reason = old.size() >= windows / 2 ? judge_survivors(old, judgement) : Reason::kTooFewWindows;
  const bool has_few_samples = sums.live_samples < kFewestSamples &&
                               judgement.live_objects > 1.5 * static_cast<double>(sums.live_samples);
  if (reason == Reason::kLeavesBlocksBehind) {
    if (has_few_samples) return Reason::kTooFewSamples;
    judgement.evidence = samples_left_behind(sums, old, windows, judgement);
    return only_replaces(sums, old) ? Reason::kFreesOldBlocks : reason;
  }
  const bool has_young = sum_of(std::span(sums.survivors).subspan(windows * 2 / 3)) > 0;
  if (frees_old && (has_young || has_few_samples || old.size() < windows / 2))
    return judge_turnover(sums, watch, judgement, windows);
  if (has_few_samples) return Reason::kTooFewSamples;
  // A buffer that doubles waits ever longer between steps, so a quiet spell does not clear it.
  if (frees_old && judge_turnover(sums, watch, judgement, windows) == Reason::kBlockKeepsGrowing)
    return Reason::kTooFewWindows;
  if (!has_young) return Reason::kStoppedGrowing;
  // A busy site always holds some blocks that it has just allocated and is about to free.
  const bool in_flight = sum_of(old) == 0 && sum_of(sums.lifetimes) > 10 * judgement.live_objects;
  return in_flight ? Reason::kKeepsNothing : reason;
}

}  // namespace

void LifetimeSums::add(const wire::HeapStats::StackStats& record) {
  add_list(changes, record.changes());
  add_list(survivors, record.survivors());
  add_list(sizes, record.sizes());
  add_list(ages, record.ages());
  add_list(lifetimes, record.lifetimes());
  short_lived_bytes += static_cast<double>(record.short_lived_bytes());
  longest_life_nanos = std::max(longest_life_nanos, record.longest_life_nanos());
  live_samples += record.live_samples();
}

Judgement judge(const LifetimeSums& sums, const ImageStats& watch) {
  Judgement judgement{.live_bytes = sum_of(sums.survivors), .live_objects = sum_of(sums.sizes)};
  judgement.is_sampled = judgement.live_objects > static_cast<double>(sums.live_samples);
  judgement.reason = find_reason(sums, watch, judgement);
  const size_t middle = watch.nanos() / watch.window_nanos() / 2;
  const double seconds = in_seconds(watch.nanos() - middle * watch.window_nanos());
  if (seconds > 0) judgement.growth = sum_of(std::span(sums.changes).subspan(middle)) / seconds;
  return judgement;
}

wire::Finding::Verdict verdict_of(Reason reason) {
  return reason < Reason::kNoAges           ? wire::Finding::LEAK
         : reason < Reason::kFreesOldBlocks ? wire::Finding::UNDECIDED
         : reason < Reason::kKeepsNothing   ? wire::Finding::TURNOVER
                                            : wire::Finding::STEADY;
}

std::string reason_text(const Judgement& judgement, const LifetimeSums& sums, const ImageStats& watch) {
  const std::string watched = format_seconds(in_seconds(watch.nanos()));
  const std::string longest = format_seconds(in_seconds(std::max(sums.longest_life_nanos, kShortLifeNanos)));
  switch (judgement.reason) {
    case Reason::kLeavesBlocksBehind:
      return fmt::format(
          "blocks from {} of {} windows in {} are still live; {}", judgement.windows, judgement.old_windows,
          watched,
          sum_of(sums.lifetimes) == 0 ? "none was ever freed" : "those freed lived " + longest + " at most");
    case Reason::kBlockKeepsGrowing:
      return fmt::format("its few blocks were replaced by ever larger ones for {}", watched);
    case Reason::kNoAges:
      return "the profile does not say how old these blocks are";
    case Reason::kFreesWereMissed:
      return "its frees may have been missed, so what it holds is unknown; the warnings say why";
    case Reason::kTooShort:
      return fmt::format("watched for only {}; it takes 5s", watched);
    case Reason::kTooFewSamples:
      return fmt::format("only {} of its live blocks were sampled; wait, or use a smaller --sample",
                         sums.live_samples);
    case Reason::kTooFewWindows:
      return fmt::format("it grew lately, but too seldom in {} to tell; watch for longer", watched);
    case Reason::kMayBeChance:
      return fmt::format(
          "it grows, but only {} of its blocks were seen to stay, which may be chance; watch for longer",
          sums.live_samples);
    case Reason::kMayBeBookkeeping:
      return "it grows, but far less than a heap that is not covered, whose bookkeeping it may be";
    case Reason::kMayBeFreeList:
      return "it grows, but its objects are so few that they may be dead ones on Python's free lists";
    case Reason::kSlowing:
      return "its growth is slowing, as in a warm-up; watch for longer";
    case Reason::kGrowsAndFrees:
      return fmt::format("it grows, but also frees blocks as old as {}, as a filling cache does", longest);
    case Reason::kMayReplaceOlder:
      return fmt::format("it grows, but the process freed {} older blocks that these may replace",
                         watch.unmatched_frees());
    case Reason::kNoResidentGrowth:
      return "it grows, but RSS is not known to have followed, so it may replace blocks from before the "
             "attach";
    case Reason::kFreesOldBlocks:
      return fmt::format("it frees its blocks, at ages of up to {}", longest);
    case Reason::kReplacesOlder:
      return "the process freed as many blocks from before the attach or fork as this site added";
    case Reason::kKeepsNothing:
      return "it frees its blocks at once";
    case Reason::kStoppedGrowing:
      return fmt::format("it kept nothing new in the last third of {}", watched);
    case Reason::kEnded:
      return "the process has ended; --pid judges what it held";
    case Reason::kOnlyInherited:
      return "its blocks were allocated before a fork";
  }
  return {};
}

std::vector<double> live_series(const LifetimeSums& sums, const ImageStats& watch) {
  std::vector<double> series(watch.nanos() / watch.window_nanos() + 1);
  std::partial_sum(sums.changes.begin(), sums.changes.begin() + std::ssize(series), series.begin());
  return series;
}

}  // namespace allocprof::profile
