// Turns profiles into sorted rows.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <list>

#include "base/result.h"
#include "profile/model/profile.h"
#include "proto/requests.pb.h"

namespace allocprof::profile {

class SiteFinder;

// One user's views over time. Growth and rate compare with that user's own earlier answers to the same query,
// 5 to 10 seconds back once there are any so old; the first answer compares with the start of the capture.
class Viewer {
 public:
  static constexpr int kMaxQueries = 8;

  Result<wire::ViewReply> view(const Profile& profile, const wire::ViewRequest& request);

 private:
  struct Moment {
    struct Totals {
      double live = 0;
      double allocated = 0;
    };
    int64_t unix_nanos = 0;
    absl::flat_hash_map<uint64_t, Totals> rows;
    Totals total;
  };
  struct Memory {
    std::string query;
    int64_t asked_unix_nanos = 0;
    Moment older;
    Moment newer;
  };

  Result<wire::ViewReply> view_all(const Profile& profile, const wire::ViewRequest& request);
  Result<wire::View> view(const Profile& profile, const wire::Query& query, SiteFinder& sites);
  Memory& recall(const wire::Query& query, int64_t now);

  uint32_t baseline_number_ = 0;
  Profile baseline_;
  std::list<Memory> memories_;  // The latest used first.
};

}  // namespace allocprof::profile
