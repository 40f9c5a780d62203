// Finds the stacks that `--focus` keeps. A Scope applies the answer, so every view and export obeys it.
#pragma once

#include <string_view>
#include <vector>

#include "profile/model/profile.h"

namespace allocprof::profile {

// For each node of the profile's stacks, whether it or a caller has `text`, in any case, in the name of a
// function, a file or a module.
std::vector<bool> stacks_through(const Profile& profile, std::string_view text);

}  // namespace allocprof::profile
