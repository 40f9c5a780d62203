// What is left of the daemon's knowledge for a user without privileges: the images that the user owns.
// Views are made from this part alone, so none of them can show more.
#pragma once

#include <sys/types.h>

#include "profile/model/profile.h"

namespace allocprof::serve {

// `uid` is not 0.
profile::Profile own_part(const std::shared_ptr<const profile::Profile>& whole, uid_t uid);
wire::Status own_part(const wire::Status& whole, uid_t uid);

}  // namespace allocprof::serve
