// Lays out a table for a terminal of a given width. When the columns do not fit, the least useful ones are
// dropped, so that the last, which names the row, stays readable.
#pragma once

#include <functional>

#include "cli/text_line.h"

namespace allocprof::cli {

struct Column {
  std::string title;
  std::function<TextLine(int row)> cell;
  bool left_aligned = false;
  int min_width = 0;
  int dispensability = 0;  // When room is short, the highest is dropped first; 0 is never dropped.
  bool sorted = false;
};

// A line of titles, then one for each row from `first` to before `end`. The last column takes the room
// that is left, and is given `last_width` of it before any dispensable column is kept.
TextLines lay_out(const std::vector<Column>& columns, int first, int end, int width, int last_width = 30);

// The width that the last column would get.
int room_for_last(const std::vector<Column>& columns, int first, int end, int width, int last_width = 30);

}  // namespace allocprof::cli
