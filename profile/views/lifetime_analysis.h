// Answers a query's question from a profile's evidence: which rows leak, churn, and how old their blocks are.
#pragma once

#include <span>

#include "profile/model/scope.h"
#include "profile/model/sites.h"
#include "profile/views/verdict.h"

namespace allocprof::profile {

class LifetimeAnalysis {
 public:
  struct Ranking {
    double rank = 0;  // Lowest first.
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
  // One row in one process.
  struct Case {
    uint32_t image = 0;
    uint32_t first_entry = 0;
    uint32_t end_entry = 0;
    double short_lived = 0;
    Judgement judgement;
  };

  void open_cases();
  LifetimeSums sums_of(uint32_t first_entry, uint32_t end_entry) const;
  std::span<const Case> cases_of(uint64_t key) const;
  Reason reason_without_case(const Sample* sample) const;
  void write_finding(std::span<const Case> cases, wire::Finding& finding) const;

  const Scope& scope_;
  wire::Query::Question question_;
  absl::flat_hash_map<uint32_t, const wire::HeapStats::ImageStats*> watches_;
  std::vector<Entry> entries_;  // By key, then image.
  std::vector<Case> cases_;     // By key, the likeliest leak first.
  absl::flat_hash_map<uint64_t, std::pair<uint32_t, uint32_t>> case_ranges_;
};

}  // namespace allocprof::profile
