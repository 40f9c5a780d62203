// Gives a view the profile's timeline, for the graph in `top`. One timeline is kept, of all processes, so it
// would mislead beside a view of only a part; the client then draws the totals of its own refreshes.
#pragma once

#include "profile/model/scope.h"

namespace allocprof::profile {

// Does nothing unless the query asks for a timeline and counts all that it does. A brief peak can fall
// between two points, so the peak is added as a point without RSS, if the profile has it.
void add_timeline(const Scope& scope, const wire::Query& query, wire::View& view);

}  // namespace allocprof::profile
