// The tree of callers that `top` opens and closes. Its roots are sites, and under each are the lines that
// called it. Only the open part is built, in the daemon, so that a site with a million stacks still gives a
// few rows.
#pragma once

#include "profile/model/scope.h"
#include "profile/model/sites.h"

namespace allocprof::profile {

// Answers a query that has `callers`. Each row is followed by its callers if it is open, in the query's
// order. Rows have no growth or rate, so those orders fall back on live and allocated bytes.
wire::View view_callers(const Scope& scope, const wire::Query& query, SiteFinder& sites);

}  // namespace allocprof::profile
