// What a file without our extras needs: one that another profiler wrote, or one of ours that another tool has
// rewritten. This works out how far its figures can be trusted, and where its stacks leave the allocator.
#pragma once

#include <span>

#include "profile/formats/error_comment.h"
#include "profile/formats/pprof_tables.h"

namespace allocprof::profile {

class ForeignSamples {
 public:
  // `period` is as HeapColumns gives it.
  ForeignSamples(const PprofTables& tables, const Symbols& symbols, uint64_t period);

  // Both take a stack as numbers of locations, leaf first. Our stacks start at the allocator's caller, while
  // those of jemalloc and tcmalloc start deep inside it.
  std::span<const uint32_t> without_allocator(std::span<const uint32_t> stack) const;
  void estimate_errors(std::span<const uint32_t> stack, Sample& sample) const;
  // A profile is exact only if the file says that every allocation was recorded.
  void describe(Profile& profile) const;

 private:
  const PprofTables& tables_;
  const Symbols& symbols_;
  const uint64_t period_;
  bool says_exact_ = false;
  bool says_inexact_ = false;
  std::vector<std::string> warnings_;
  ErrorCommentReader errors_;
  std::vector<bool> is_allocator_;  // By location.
};

}  // namespace allocprof::profile
