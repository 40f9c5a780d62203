// The panes of text that the full-screen view can show in place of its list: the help, all warnings and
// notes, and one whole stack.
#pragma once

#include "cli/text_line.h"
#include "cli/top/top_model.h"

namespace allocprof::cli {

// All of the pane that `state` is on.
TextLines pane_lines(const TopState& state, int width);

}  // namespace allocprof::cli
