// Decides whether the blocks that one process allocated at one site are a leak. Growth alone cannot tell,
// since a cache grows too. A leak leaves blocks behind in window after window, and they outlive every block
// that the site does free. A cache frees its blocks at the very ages that its live ones have.
//
// A window here is one of the equal parts into which the watched time is cut.
#pragma once

#include <string>

#include "base/buckets.h"
#include "proto/heap_stats.pb.h"
#include "proto/requests.pb.h"

namespace allocprof::profile {

// The sum of the StackStats of one site in one image.
struct LifetimeSums {
  void add(const wire::HeapStats::StackStats& record);

  std::array<double, kWindows> changes{};
  std::array<double, kWindows> survivors{};
  std::array<double, kSizeBuckets> sizes{};
  std::array<double, kAgeBuckets> ages{};
  std::array<double, kAgeBuckets> lifetimes{};
  double short_lived_bytes = 0;
  uint64_t longest_life_nanos = 0;
  uint64_t live_samples = 0;
};

// Why a verdict was given. They are in the order of their verdicts, which verdict_of() relies on.
enum class Reason : uint8_t {
  kLeavesBlocksBehind,
  kBlockKeepsGrowing,
  kNoAges,
  kFreesWereMissed,
  kTooShort,
  kTooFewSamples,
  kTooFewWindows,
  kMayBeChance,
  kSlowing,
  kGrowsAndFrees,
  kMayReplaceOlder,
  kNoResidentGrowth,
  kMayBeBookkeeping,
  kMayBeFreeList,
  kFreesOldBlocks,
  kReplacesOlder,
  kKeepsNothing,
  kStoppedGrowing,
  kOnlyInherited,
  kEnded,
};

struct Judgement {
  Reason reason = Reason::kNoAges;
  double growth = 0;  // Bytes a second.
  double live_bytes = 0;
  double live_objects = 0;
  int windows = 0;  // Those that left blocks behind, of `old_windows`.
  int old_windows = 0;
  double old_bytes = 0;  // Those left behind, after the first window that left any.
  // The recorded blocks among those, each of which is one sign of a leak. For a growing buffer, its rises.
  double evidence = 0;
  double freed_share = 0;  // Of the objects that were more than temporaries.
  bool is_sampled = false;
};

// In its first seconds, nearly every program only grows.
inline constexpr uint64_t kShortestWatchNanos = 5'000'000'000;
// The first may hold the program's set-up, and it takes three more to have two gaps to compare.
inline constexpr int kFewestWindows = 4;

// A leak found here is only a suspect until suspects.h has weighed it against the rest of its process.
Judgement judge(const LifetimeSums& sums, const wire::HeapStats::ImageStats& watch);

wire::Finding::Verdict verdict_of(Reason reason);
std::string reason_text(const Judgement& judgement, const LifetimeSums& sums,
                        const wire::HeapStats::ImageStats& watch);
// Returns the live bytes at the end of each window.
std::vector<double> live_series(const LifetimeSums& sums, const wire::HeapStats::ImageStats& watch);

}  // namespace allocprof::profile
