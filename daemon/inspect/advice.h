// Chooses the sentence that `explain` ends with. A table of parts does not say what to do next, so this names
// the largest part and the command or change that deals with it. tests/system/advice_test.cpp follows each.
#pragma once

#include <optional>
#include <string>

#include "daemon/inspect/walkers/block_table.h"
#include "proto/explain.pb.h"

namespace allocprof::inspect {

// What the cure depends on, besides the parts.
struct Circumstances {
  bool is_profiled = false;
  std::optional<Allocator> returnable_in;  // Set if that allocator has most of the returnable pages.
  uint64_t returnable_bytes = 0;           // Those that it has.
  Allocator caches_of = Allocator::kGlibc;
  uint64_t cached_bytes = 0;
  uint64_t thread_top_bytes = 0;
  size_t threads = 0;
  size_t stacks = 0;
};

std::string advice_for(const wire::Explanation& explanation, const Circumstances& circumstances);

}  // namespace allocprof::inspect
