// The mapped and resident profiles. Each is a Profile of its own that hangs from the heap's, so that nothing
// which reads the heap's samples can count them by mistake.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "base/result.h"
#include "profile/model/profile.h"
#include "proto/requests.pb.h"

namespace allocprof::profile {

constexpr std::array<std::string_view, 3> kKindNames{"heap", "mapped", "resident"};
constexpr std::string_view name_of(Kind kind) { return kKindNames[static_cast<size_t>(kind)]; }

class PageProfiles {
 public:
  virtual ~PageProfiles() = default;
  virtual Result<Profile> get(const Profile& heap, Kind kind) const = 0;
};

// The profile that `selection` asks for, which is not of the kind of `profile`.
Result<Profile> other_profile(const Profile& profile, const wire::Selection& selection);
inline bool is_of_kind(const Profile& profile, const wire::Selection& selection) {
  return static_cast<int>(profile.kind) == selection.profile();
}

// The fields of a pprof file that carry them.
std::string encode_page_profiles(const Profile& heap, const wire::Selection& selection);
// Each is decoded when it is asked for; either may be empty.
std::shared_ptr<const PageProfiles> saved_page_profiles(std::string mapped, std::string resident);

}  // namespace allocprof::profile
