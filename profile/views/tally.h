// Adds a profile's samples up into groups.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <vector>

#include "profile/model/scope.h"
#include "profile/model/sites.h"

namespace allocprof::profile {

struct Group {
  uint64_t key = 0;                // By process, the image's id.
  const Sample* sample = nullptr;  // One of those counted, to name the group by; null for an idle process.
  Amount allocated;
  Amount live;
  Amount unknown;
  bool windowed = false;
};

struct Tally {
  std::vector<Group> groups;
  Group total;
};

// Follows the query's `by` and `within`. Each block is in one group.
Tally tally(const Scope& scope, const wire::Query& query, SiteFinder& sites);

// What each image holds, by id. Here a shared block counts once for every holder.
absl::flat_hash_map<uint32_t, Amount> holdings(const Scope& scope);

}  // namespace allocprof::profile
