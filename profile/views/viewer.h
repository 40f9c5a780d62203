// Answers the queries of `top`, `leaks` and `diff`: it groups a profile's samples into rows, filters and
// sorts them, and names only those that are shown. It runs in the daemon, so that only rows cross the socket,
// or in the client for a file.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <list>

#include "base/result.h"
#include "profile/model/profile.h"
#include "proto/requests.pb.h"

namespace allocprof::profile {

class SiteFinder;
struct Tally;

// A Viewer serves one client. Growth and rate compare with that client's own earlier answers to the same
// query, 5 to 10 seconds back once there are any so old; the first answer compares with the start of the
// capture.
class Viewer {
 public:
  // In one request, and remembered at once. No command asks more than three, and each costs a whole pass.
  static constexpr int kMaxQueries = 8;

  Result<wire::ViewReply> view(const Profile& profile, const wire::ViewRequest& request);

 private:
  struct Reading {
    struct Totals {
      double live = 0;
      double allocated = 0;
    };
    bool has_lost_rows(const Tally& now) const;

    int64_t unix_nanos = 0;
    absl::flat_hash_map<uint64_t, Totals> rows;
    Totals total;
  };
  struct PastAnswers {
    std::string query;
    int64_t asked_unix_nanos = 0;
    Reading older;
    Reading newer;
  };

  Result<wire::ViewReply> view_all(const Profile& profile, const wire::ViewRequest& request);
  Result<wire::View> view(const Profile& profile, const wire::Query& query, SiteFinder& sites);
  PastAnswers& past_answers_to(const wire::Query& query, int64_t now);

  uint32_t baseline_number_ = 0;
  Profile baseline_;
  std::list<PastAnswers> past_answers_;  // The latest used first.
};

}  // namespace allocprof::profile
