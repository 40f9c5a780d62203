// Stores the mapped and resident profiles inside a heap profile's file, each as a whole pprof file in a field
// of its own. Other tools then see the heap alone, and cannot add pages to blocks.
#pragma once

#include "profile/model/page_profiles.h"

namespace allocprof::profile {

// Returns the serialized fields, ready to be appended to the heap's.
std::string encode_page_profiles(const Profile& heap, const wire::Selection& selection);
// Each is decoded only when it is asked for; either may be empty.
std::shared_ptr<const PageProfiles> saved_page_profiles(std::string mapped, std::string resident);

}  // namespace allocprof::profile
