// Adds a profile's samples up by site, function, file, stack, type or process. It is the first step of every
// table, and of the exports that hold one figure for each stack.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <vector>

#include "profile/model/scope.h"
#include "profile/model/sites.h"

namespace allocprof::profile {

struct Group {
  uint64_t key = 0;  // By process, the image's id.
  const Sample* sample =
      nullptr;  // The largest of those counted, to name the group by; null for an idle process.
  Amount allocated;
  Amount live;
  Amount unknown;
  WindowEffects windows;
};

struct Tally {
  std::vector<Group> groups;
  Group total;
  Amount known_live;  // The part of the total's live figure that windows did not touch.
};

// Groups by the query's `by`, and keeps to its `within`. Each block is in one group, unless `sites` is
// cumulative.
Tally tally(const Scope& scope, const wire::Query& query, SiteFinder& sites);

// Returns what each image holds, by id. Here a shared block counts once for every holder.
absl::flat_hash_map<uint32_t, Amount> holdings(const Scope& scope);

}  // namespace allocprof::profile
