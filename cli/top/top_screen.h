// Draws the full-screen view as lines of text. It does not touch the terminal, so tests compare whole screens
// with saved ones.
#pragma once

#include "cli/text_line.h"
#include "cli/top/top_model.h"

namespace allocprof::cli {

struct ScreenSize {
  int width = 80;
  int height = 24;
  bool unicode = false;
};

// Exactly `size.height` lines, none wider than `size.width`. Scrolls `state` to keep its cursor in sight.
TextLines draw_top(TopState& state, const ScreenSize& size);

}  // namespace allocprof::cli
