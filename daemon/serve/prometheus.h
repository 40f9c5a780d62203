// What Prometheus reads: metrics as text, and targets for HTTP service discovery.
#pragma once

#include "profile/model/scope.h"

namespace allocprof::serve {

std::string metrics_text(const profile::Scope& scope, const wire::Status& status);
// One target for each running process that is covered, all at `host`.
std::string targets_json(const wire::Status& status, std::string_view host);

}  // namespace allocprof::serve
