// Decides which of a process's growing sites to call leaks. Judged alone, each may look like one. But among
// hundreds of sites, looked at again and again, some look so by chance, and after a late attach a full cache
// seems to grow. So a suspect must pass three tests:
//
// - Chance. A healthy site frees some share of the blocks that it keeps for a while. That none of N was
//   freed must be rare, once the allowance for a false alarm is divided among the sites and the looks.
// - Replacement. The process did not free as many older blocks as the suspects added. Where sampling hides
//   such frees, its resident memory grew by about as much as all its growing sites together.
// - Proportion. No heap that we cannot see has grown far more, whose bookkeeping the site may be.
#pragma once

#include <span>

#include "profile/views/verdict.h"

namespace allocprof::profile {

// Changes the reasons of the suspects that fail. `image` may be null.
void weigh_suspects(std::span<Judgement* const> judgements, const wire::HeapStats::ImageStats& watch,
                    const wire::Image* image);

// What a steady leak must reach in order to pass the test of chance.
struct SmallestLeak {
  uint32_t blocks = 0;          // 0 if the watch was too short for any.
  double bytes_per_second = 0;  // Among the most thinly sampled allocations; 0 if all were recorded.
};
SmallestLeak smallest_leak(std::span<Judgement* const> judgements, const wire::HeapStats::ImageStats& watch,
                           const wire::Image* image);

}  // namespace allocprof::profile
