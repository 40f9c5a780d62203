// `leaks --unreachable`: tells a site whose blocks are lost from one whose blocks something still holds.
#pragma once

#include "cli/source.h"

namespace allocprof::cli {

// Scans the processes of the view's first rows. A process that cannot be judged gets a warning, and its rows
// get no share.
void add_unreachable_shares(Source& daemon, const wire::Query& query, wire::View& view);

}  // namespace allocprof::cli
