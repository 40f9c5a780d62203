// The profiles of memory pages: `mapped` says who called mmap or brk, and `resident` who first touched each
// page. Each is a Profile of its own that hangs from the heap's, so that nothing which reads the heap's
// samples can count them by mistake.
#pragma once

#include <array>
#include <string_view>

#include "base/result.h"
#include "profile/model/profile.h"
#include "proto/requests.pb.h"

namespace allocprof::profile {

constexpr std::array<std::string_view, 3> kKindNames{"heap", "mapped", "resident"};
constexpr std::string_view name_of(Kind kind) { return kKindNames[static_cast<size_t>(kind)]; }

// Builds one on demand, since few requests want them and each costs as much as the heap's.
class PageProfiles {
 public:
  virtual ~PageProfiles() = default;
  virtual Result<Profile> get(const Profile& heap, Kind kind) const = 0;
};

Failure no_such_profile(Kind kind);
// The profile that `selection` asks for, which is not of the kind of `profile`.
Result<Profile> other_profile(const Profile& profile, const wire::Selection& selection);
inline bool is_of_kind(const Profile& profile, const wire::Selection& selection) {
  return static_cast<int>(profile.kind) == selection.profile();
}

}  // namespace allocprof::profile
