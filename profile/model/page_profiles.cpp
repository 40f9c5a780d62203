#include "profile/model/page_profiles.h"

#include <fmt/core.h>

namespace allocprof::profile {

Failure no_such_profile(Kind kind) {
  return fail(fmt::format(
      "there is no {} profile here; only a daemon's present figures, and the files saved from them, have one",
      name_of(kind)));
}

Result<Profile> other_profile(const Profile& profile, const wire::Selection& selection) {
  if (!wire::Selection::Kind_IsValid(selection.profile()))
    return fail("this allocprofd does not know that profile; restart it from the same release as allocprof");
  if (profile.kind != Kind::kHeap)
    return fail(
        fmt::format("this file holds only the {0} profile; give --profile {0}", name_of(profile.kind)));
  const auto kind = static_cast<Kind>(selection.profile());
  return profile.pages ? profile.pages->get(profile, kind) : no_such_profile(kind);
}

}  // namespace allocprof::profile
