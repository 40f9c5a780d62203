// Lays out the tree of callers for the full screen: each line's figures, its share of the whole, and its
// name, indented under the line that it calls and marked as open or closed.
#pragma once

#include "cli/top/top_screen.h"

namespace allocprof::cli {

// Returns the titles, and then the rows of `level` from `first` to before `end`.
TextLines caller_lines(const TopLevel& level, int first, int end, int width);

}  // namespace allocprof::cli
