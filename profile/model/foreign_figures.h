// Says in a view what another tool's file cannot: it may lack some of the four figures, and may not say how
// it was sampled. Sums treat such figures as any others, so they are marked here, once a view is complete.
#pragma once

#include "profile/model/profile.h"
#include "proto/requests.pb.h"

namespace allocprof::profile {

void describe_foreign_figures(const Profile& profile, wire::Summary& summary);
// Marks and clears the figures that the view's summary lists as absent.
void mark_absent_figures(wire::View& view);
// A change is absent if either side lacks the figure, so this takes each side's absent figures from the
// other.
void share_absent_figures(wire::View& one, wire::View& other);

}  // namespace allocprof::profile
