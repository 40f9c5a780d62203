// Chooses the sentence that `explain` ends with. A table of parts does not say what to do next, so this names
// the largest part and the command or change that deals with it.
#pragma once

#include <string>

#include "proto/explain.pb.h"

namespace allocprof::inspect {

std::string advice_for(const wire::Explanation& explanation, bool heap_is_glibcs);

}  // namespace allocprof::inspect
