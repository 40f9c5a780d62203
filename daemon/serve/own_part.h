// Cuts a profile or a status down to what a user without privileges may see: the images that the user owns.
// Views are then made from that part alone, so no view needs a check of its own, and none can show more.
#pragma once

#include <sys/types.h>

#include "profile/model/profile.h"

namespace allocprof::serve {

// `uid` is not 0.
profile::Profile own_part(const std::shared_ptr<const profile::Profile>& whole, uid_t uid);
wire::Status own_part(const wire::Status& whole, uid_t uid);

}  // namespace allocprof::serve
