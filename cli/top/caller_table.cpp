#include "cli/top/caller_table.h"

#include <algorithm>

#include "cli/table.h"
#include "cli/wording.h"

namespace allocprof::cli {

TextLines caller_lines(const TopLevel& level, int first, int end, int width) {
  const wire::View& view = *level.view;
  const wire::Order order = shown_order(view, level.query.order());
  const bool by_allocated = order == wire::ALLOC || order == wire::ALLOC_COUNT;
  const bool by_count = order == wire::LIVE_COUNT || order == wire::ALLOC_COUNT;
  const auto figure_of = [by_allocated](const wire::Row& row) -> const wire::Figure& {
    return by_allocated ? row.allocated() : row.live();
  };
  const wire::Figure& whole = figure_of(view.total());
  const auto cell = [&](std::string (*text)(const wire::Figure&)) {
    return [&, text](int row) { return TextLine(text(figure_of(view.rows(row)))); };
  };
  const auto share = [&](int row) {
    const wire::Figure& part = figure_of(view.rows(row));
    const double total = by_count ? whole.objects() : whole.bytes();
    if (total <= 0 || whole.lower_bound()) return TextLine();
    return TextLine(percent_text(100 * (by_count ? part.objects() : part.bytes()) / total), Style::kDim);
  };
  std::vector<Column> columns{
      {by_allocated ? "ALLOCATED" : "LIVE", cell(bytes_text), false, 9, 0, !by_count}};
  if (whole.error_bytes() >= 1) columns.push_back({"+-", cell(error_text), false, 4, 1});
  columns.push_back({by_allocated ? "ALLOCS" : "OBJECTS", cell(objects_text), false, 0, 4, by_count});
  columns.push_back({"SHARE", share, false, 6, 2});
  const auto other = [&](int row) {
    return TextLine(bytes_text(by_allocated ? view.rows(row).live() : view.rows(row).allocated()));
  };
  columns.push_back({by_allocated ? "LIVE" : "ALLOCATED", other, false, 9, 3});

  // A deep tree would push its names off the screen, so it slides left as the cursor goes down it.
  const int most_levels = width / 12;
  const int hidden = std::max(static_cast<int>(level.selected()->depth()) - most_levels + 1, 0);
  int room = 0;
  const auto name = [&](int number) {
    const wire::Row& row = view.rows(number);
    const int levels = static_cast<int>(row.depth()) - hidden;
    TextLine line(
        levels < 0 ? "<" : std::string(2 * std::min(levels, most_levels + 1) + (hidden > 0 ? 1 : 0), ' '),
        Style::kDim);
    line.add(!row.has_callers() ? "  " : level.is_open(row) ? "- " : "+ ", Style::kAccent);
    return line.add(frame_line(row.site(), room - line.width()));
  };
  columns.push_back({"SITE AND CALLERS", name, true});
  const int least = width * 3 / 5;
  room = room_for_last(columns, first, end, width, least);
  return lay_out(columns, first, end, width, least);
}

}  // namespace allocprof::cli
