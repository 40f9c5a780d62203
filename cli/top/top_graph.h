// Draws live bytes and RSS over time, side by side, for the full screen. Each has a scale of its own that
// does not start at zero, since a leak is often a small part of either.
#pragma once

#include <span>

#include "cli/top/top_screen.h"

namespace allocprof::cli {

// Returns a line of titles and then `rows` of bars, or nothing while there are too few points. `live` is the
// view's total, which says whether the points are estimates or unknown.
TextLines graph_lines(std::span<const wire::View::Point> points, const wire::Figure& live, int rows,
                      const ScreenSize& size);

}  // namespace allocprof::cli
