// The pages of text that the full-screen view can show over its list.
#pragma once

#include "cli/text_line.h"
#include "cli/top/top_model.h"

namespace allocprof::cli {

// All of the pane that `state` is on.
TextLines pane_lines(const TopState& state, int width);

}  // namespace allocprof::cli
