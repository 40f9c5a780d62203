// Recognises the files that people may give in place of a heap profile, so that a refusal can say what the
// file is and not just what it is not.
#pragma once

#include <string>
#include <string_view>

namespace allocprof::profile {

// For bytes, already gunzipped, that did not parse as pprof.
std::string why_not_pprof(std::string_view bytes);

}  // namespace allocprof::profile
