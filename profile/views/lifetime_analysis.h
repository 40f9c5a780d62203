// Answers the questions that need the ages of blocks: which rows leak, which churn, and how large and old
// their blocks are. It groups a profile's HeapStats as the query groups its samples. Each process is judged
// apart, since one leaking worker would vanish in the sum of many.
#pragma once

#include <span>

#include "profile/model/scope.h"
#include "profile/model/sites.h"
#include "profile/views/suspects.h"

namespace allocprof::profile {

class LifetimeAnalysis {
 public:
  struct Ranking {
    double rank = 0;  // The lowest is shown first.
    double growth = 0;
  };

  LifetimeAnalysis(const Scope& scope, const wire::Query& query, SiteFinder& sites);

  // `key` is a row's, and `sample` one that the row counts.
  Ranking ranking(uint64_t key, const Sample* sample) const;
  void describe(const Sample* sample, wire::Row& row) const;
  void describe_total(wire::Row& total) const;

 private:
  struct Entry {
    uint64_t key = 0;
    uint32_t image = 0;
    const wire::HeapStats::StackStats* record = nullptr;
  };
  // The part of one row that one process allocated: a range of `entries_`, and the verdict on it.
  struct RowInProcess {
    uint32_t image = 0;
    uint32_t first_entry = 0;
    uint32_t end_entry = 0;
    double short_lived = 0;
    Judgement judgement;
  };

  void judge_parts();
  LifetimeSums sums_of(uint32_t first_entry, uint32_t end_entry) const;
  std::span<const RowInProcess> parts_of(uint64_t key) const;
  Reason reason_without_ages(const Sample* sample) const;
  void write_finding(std::span<const RowInProcess> parts, wire::Finding& finding) const;

  const Scope& scope_;
  wire::Query::Question question_;
  absl::flat_hash_map<uint32_t, const wire::HeapStats::ImageStats*> image_stats_;
  std::vector<Entry> entries_;       // By key, then image.
  std::vector<RowInProcess> parts_;  // By key, the likeliest leak first.
  absl::flat_hash_map<uint64_t, std::pair<uint32_t, uint32_t>> part_ranges_;
  SmallestLeak smallest_;  // In the process where that is largest.
};

}  // namespace allocprof::profile
