// Lays a view's rows out as a table. The one-shot reports and the full-screen view both use it. It chooses
// the columns that say something about this view, and ranks them so that a narrow terminal loses the least
// useful first.
#pragma once

#include "cli/table.h"
#include "proto/requests.pb.h"

namespace allocprof::cli {

struct ViewTable {
  wire::Order order = wire::LIVE;
  bool over_time = false;  // Show growth and rate.
  bool brief = false;      // Show only the figure that the rows are sorted by.
  bool one_site = false;   // The rows are stacks of one site, so their names leave it out.
  std::function<TextLine(const wire::Row&)> trend;

  // Returns the titles, and then the rows from `first` to before `end`.
  TextLines lines(const wire::View& view, int first, int end, int width) const;
};

// What a row is of: its site, stack, process and so on.
TextLine row_title(const wire::Row& row, wire::Grouping by, int width);
// The room that the titles of these rows should get, in a table of `width`, before any figure that it can
// spare.
int title_width(const wire::View& view, int first, int end, int width);

// The columns that say how a process is observed: allocator, mode, interval, overhead and coverage.
std::vector<Column> capture_columns(const std::function<const wire::Image&(int row)>& image);

}  // namespace allocprof::cli
