// The sentence that an explanation ends with.
#pragma once

#include <string>

#include "proto/explain.pb.h"

namespace allocprof::explain {

std::string advice_for(const wire::Explanation& explanation, bool heap_is_glibcs);

}  // namespace allocprof::explain
