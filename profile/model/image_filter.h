// Which processes one or more requests are about. The daemon reads this before it builds a profile, so that a
// question about one process does not cost as much as one about the whole machine. It may let through more
// than a request means; the request's own Scope then chooses exactly.
#pragma once

#include <absl/container/flat_hash_set.h>

#include "proto/requests.pb.h"

namespace allocprof::profile {

struct ImageFilter {
  bool all = false;
  absl::flat_hash_set<uint32_t> pids;
  absl::flat_hash_set<uint32_t> trees;  // Pids, each with its descendants.
  absl::flat_hash_set<uint32_t> ids;
  bool oom_killed = false;  // Every image that the OOM killer ended.

  void add(const wire::Selection& selection) {
    all |= selection.pids().empty() && selection.trees().empty() && selection.images().empty();
    pids.insert(selection.pids().begin(), selection.pids().end());
    trees.insert(selection.trees().begin(), selection.trees().end());
    ids.insert(selection.images().begin(), selection.images().end());
  }
};

}  // namespace allocprof::profile
