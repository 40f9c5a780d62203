// The view behind `allocprof tree`: which process forked or exec'd which, with what each allocated and holds.
#pragma once

#include "base/result.h"
#include "profile/model/profile.h"
#include "proto/requests.pb.h"

namespace allocprof::profile {

// Ended images always show, with what they held at their end.
Result<wire::Lineage> lineage(const Profile& profile, wire::Selection selection);

}  // namespace allocprof::profile
