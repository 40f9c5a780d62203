// The text that a D program built with -profile=gc writes to profilegc.log.
#pragma once

#include <string>

#include "profile/model/scope.h"

namespace allocprof::profile {

// One row for each site and type, of the D heap alone.
Result<std::string> encode_profilegc(const Scope& scope);

}  // namespace allocprof::profile
