// A view's rows as a table, for reports and for the screen.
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

  // Titles, then the rows from `first` to before `end`.
  TextLines lines(const wire::View& view, int first, int end, int width) const;
};

// What a row is of: its site, stack, process and so on.
TextLine row_title(const wire::Row& row, wire::Grouping by, int width);

// Allocator, mode, overhead and coverage.
std::vector<Column> capture_columns(const std::function<const wire::Image&(int row)>& image);

}  // namespace allocprof::cli
