#include "profile/views/suspects.h"

#include <algorithm>
#include <cmath>

namespace allocprof::profile {
namespace {

using ImageStats = wire::HeapStats::ImageStats;
using Judgements = std::span<Judgement* const>;

// The chance that is allowed for any false alarm in a process.
constexpr double kFalseAlarmChance = 0.05;
// A healthy site is taken to free this share of its old blocks, unless its process shows a slower turnover.
constexpr double kUsualFreedShare = 0.5;
// With fewer, any count of unmatched frees would seem to agree with some site.
constexpr double kFewestReplaced = 10;
// Resident memory lags behind a leak that fills holes in the heap, or whose blocks are partly untouched.
constexpr double kLeastResidentShare = 0.6;
// A leak with three times the samples needed still has enough, evenly spread, in nine watches of ten.
constexpr double kSamplingMargin = 3;

bool is_suspect(const Judgement& judgement) { return verdict_of(judgement.reason) == wire::Finding::LEAK; }
bool turns_over(const Judgement& judgement) {
  return judgement.reason == Reason::kFreesOldBlocks || judgement.reason == Reason::kGrowsAndFrees;
}
bool is_growing(const Judgement& judgement) {
  return is_suspect(judgement) || (judgement.windows >= kFewestWindows && !turns_over(judgement));
}

struct Growers {
  explicit Growers(Judgements judgements) {
    for (const Judgement* judgement : judgements) {
      if (!is_growing(*judgement)) continue;
      count++;
      bytes += judgement->old_bytes;
    }
  }
  // Half of the allowance goes by bytes, so that the largest leak does not wait for a thousand trifles.
  double share_of(const Judgement& one) const {
    return (1 / count + one.old_bytes / std::max(bytes, 1.0)) / 2;
  }

  double count = 0;
  double bytes = 0;
};

// Two looks within one window see the same evidence. Each doubling of the time brings half as many new
// windows as there are.
double looks_so_far(const ImageStats& watch) {
  return 1 +
         kWindows / 2.0 * std::log2(std::max(1.0, static_cast<double>(watch.nanos()) / kShortestWatchNanos));
}

double evidence_needed(double freed_share, double allowed_chance) {
  return std::log(allowed_chance) / std::log1p(-freed_share);
}

// The parts of a cache's entry come from several sites, and those with few samples may show no free yet. So a
// suspect is compared with the slowest turnover among the sites that hold more than it does.
class SlowestTurnover {
 public:
  explicit SlowestTurnover(Judgements judgements) {
    for (const Judgement* judgement : judgements) {
      if (turns_over(*judgement) && judgement->freed_share > 0)
        sites_.push_back({judgement->live_bytes, judgement->freed_share});
    }
    std::ranges::sort(sites_, std::greater(), &Site::bytes);
    for (size_t at = 1; at < sites_.size(); at++)
      sites_[at].least_share = std::min(sites_[at].least_share, sites_[at - 1].least_share);
  }
  // 1 if no site that turns over holds more than `bytes`.
  double freed_share_above(double bytes) const {
    const auto end = std::ranges::lower_bound(sites_, bytes, std::greater(), &Site::bytes);
    return end == sites_.begin() ? 1 : std::prev(end)->least_share;
  }

 private:
  struct Site {
    double bytes = 0;
    double least_share = 0;  // Among this and the larger ones.
  };
  std::vector<Site> sites_;
};

void test_chance(Judgements judgements, const Growers& growers, const ImageStats& watch) {
  const SlowestTurnover turnover(judgements);
  for (Judgement* suspect : judgements) {
    if (!is_suspect(*suspect)) continue;
    const double freed_share = turnover.freed_share_above(suspect->live_bytes);
    // With every block seen and no cache beside it, a later look draws nothing new.
    const double looks = suspect->is_sampled || freed_share < 1 ? looks_so_far(watch) : 1;
    const double allowed = kFalseAlarmChance * growers.share_of(*suspect) / looks;
    if (suspect->evidence < evidence_needed(std::min(freed_share, kUsualFreedShare), allowed))
      suspect->reason = Reason::kMayBeChance;
  }
}

// The slack is for blocks in flight at either end of the watch, and for 5% of sampling error.
bool is_about(double value, double expected) { return std::abs(value - expected) <= 4 + expected / 20; }

void test_unmatched_frees(Judgements judgements, const ImageStats& watch) {
  auto unexplained = static_cast<double>(watch.unmatched_frees());
  double suspect_objects = 0;
  std::vector<Judgement*> suspects;
  for (Judgement* judgement : judgements) {
    if (judgement->reason == Reason::kFreesOldBlocks) unexplained -= judgement->live_objects;
    if (judgement->reason != Reason::kLeavesBlocksBehind) continue;
    suspects.push_back(judgement);
    suspect_objects += judgement->live_objects;
  }
  // A queue that outlasts the watch has freed one older block for each one that it now holds.
  const auto matches = [&](const Judgement* suspect) { return is_about(unexplained, suspect->live_objects); };
  const bool is_enough = unexplained >= kFewestReplaced;
  const bool all_replace = is_enough && is_about(unexplained, suspect_objects);
  const bool one_replaces = is_enough && std::ranges::count_if(suspects, matches) == 1;
  for (Judgement* suspect : suspects) {
    if (all_replace || (one_replaces && matches(suspect))) {
      suspect->reason = Reason::kReplacesOlder;
    } else if (!one_replaces && unexplained >= suspect->live_objects / 2) {
      suspect->reason = Reason::kMayReplaceOlder;
    }
  }
}

void withdraw_all(Judgements judgements, Reason reason) {
  for (Judgement* judgement : judgements) {
    if (is_suspect(*judgement)) judgement->reason = reason;
  }
}

void test_proportion(Judgements judgements, const wire::UnseenGrowth& unseen) {
  // V8 and the JVM keep a few percent of their heaps' size in tables that they get from malloc.
  constexpr double kMostBookkeeping = 0.1;
  if (unseen.place() != wire::UnseenGrowth::RUNTIME_HEAP) return;
  for (Judgement* suspect : judgements) {
    if (is_suspect(*suspect) && suspect->live_bytes < kMostBookkeeping * static_cast<double>(unseen.bytes()))
      suspect->reason = Reason::kMayBeBookkeeping;
  }
}

}  // namespace

void weigh_suspects(Judgements judgements, const ImageStats& watch, const wire::Image* image) {
  const Growers growers(judgements);
  test_unmatched_frees(judgements, watch);
  test_chance(judgements, growers, watch);
  if (watch.late() && !watch.sees_unmatched_frees() &&
      static_cast<double>(watch.rss_growth_bytes()) < kLeastResidentShare * growers.bytes) {
    withdraw_all(judgements, Reason::kNoResidentGrowth);
  }
  if (image != nullptr) test_proportion(judgements, image->unseen_growth());
}

SmallestLeak smallest_leak(Judgements judgements, const ImageStats& watch, const wire::Image* image) {
  if (watch.nanos() < kShortestWatchNanos) return {};
  uint64_t interval = 0;
  if (image != nullptr)
    interval =
        std::max({image->sample_bytes(), image->effective_sample_bytes(), image->coarsest_sample_bytes()});
  const double freed_share = SlowestTurnover(judgements).freed_share_above(0);
  const double looks = interval != 0 || freed_share < 1 ? looks_so_far(watch) : 1;
  const double allowed = kFalseAlarmChance / (2 * (Growers(judgements).count + 1)) / looks;
  // The blocks of the first window count as one.
  const double needed =
      evidence_needed(std::min(freed_share, kUsualFreedShare), allowed) / (1 - 2.0 / kWindows);
  const double blocks = std::ceil(interval != 0 ? kSamplingMargin * needed : needed);
  return {static_cast<uint32_t>(std::min<double>(blocks, UINT32_MAX)),
          blocks * static_cast<double>(interval) * 1e9 / static_cast<double>(watch.nanos())};
}

}  // namespace allocprof::profile
