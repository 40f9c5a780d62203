// Writes what Prometheus reads: metrics in its text format, and the list of processes for its HTTP service
// discovery. Its client library keeps a registry of live counters, whereas these are worked out anew from
// each profile, so the few lines of format are written here.
#pragma once

#include "profile/model/scope.h"

namespace allocprof::serve {

std::string metrics_text(const profile::Scope& scope, const wire::Status& status);
// One target for each running process that is covered, all at `host`.
std::string targets_json(const wire::Status& status, std::string_view host);

}  // namespace allocprof::serve
