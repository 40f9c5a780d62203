// The change between two profiles or two views, for `allocprof diff` and for top's baseline. Addresses and
// lines move from build to build, so stacks are matched by the names of their functions. Figures are signed:
// after minus before.
#pragma once

#include "profile/model/scope.h"

namespace allocprof::profile {

// A function's name without what differs from build to build: an offset, or a compiler's suffix.
std::string_view stable_name(std::string_view function);

// Matches stacks by the stable names of their functions, so that two builds
// compare. Each stack has one sample, with no image, and none if it did not change. A location is one
// function, with a line that `after` has for it if it has any. Variances add.
Profile diff(const Scope& before, const Scope& after);

// Compares two views of one grouping, each with all its rows. Sites match by function, and processes by
// name. Rows that did not change are left out; the largest change in `order` comes first, and there
// are at most `limit` unless that is 0. The views may share frames; the result does not.
// A row has the lines of the part of it that changed most, or none if that cannot be told.
Result<wire::View> diff(const wire::View& before, const wire::View& after, wire::Order order, uint32_t limit);

// Evidence may show a wrapper on one side alone, as when the other is a shorter capture or an older release's
// file. Returns the functions that `view` must also step over to agree with `other`, or none if it agrees
// already.
std::vector<std::string> wrappers_to_agree(const wire::View& view, const wire::View& other);

// Compares two whole profiles of one daemon. It keeps lines, labels and images, so any selection applies to
// the result; a stack may have several samples, which add up to its change.
Profile change_since(const Profile& baseline, Profile now);

}  // namespace allocprof::profile
