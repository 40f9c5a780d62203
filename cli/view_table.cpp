#include "cli/view_table.h"

#include <algorithm>

#include "base/units.h"
#include "cli/choices.h"
#include "cli/leak_report.h"
#include "cli/wording.h"
#include "profile/model/short_names.h"

namespace allocprof::cli {
namespace {

using RowCell = std::function<TextLine(const wire::Row&)>;

TextLine figure_cell(std::string text, double value) {
  return TextLine(std::move(text), value == 0 ? Style::kDim : Style::kPlain);
}

TextLine rate_cell(const wire::View& view, double rate, const wire::Figure& figure, bool is_growth) {
  if (view.window_seconds() == 0 || figure.lacks_bytes()) return TextLine("-", Style::kDim);
  if (is_growth && figure.lower_bound()) return TextLine("?", Style::kDim);
  const std::string text = rate_text(rate, is_growth);
  if (text == "0" && !figure.lower_bound()) return TextLine(text, Style::kDim);
  return TextLine(marked(figure, text), !is_growth ? Style::kPlain
                                        : rate > 0 ? Style::kWarning
                                                   : Style::kGood);
}

std::vector<Column> figure_columns(const ViewTable& table, const wire::View& view) {
  std::vector<Column> columns;
  const wire::Order order = shown_order(view, table.order);
  const bool is_live_unknown = view.total().live().unknown();
  const auto add = [&](const char* title, int width, int dispensability, bool sorted, const RowCell& cell) {
    columns.push_back({title, [&view, cell](int row) { return cell(view.rows(row)); }, false, width,
                       dispensability, sorted});
  };
  const auto add_waste = [&](const wire::Figure& (wire::Row::*column)() const) {
    add("WASTE", 0, 1, false, [column](const wire::Row& row) {
      const wire::Figure& figure = (row.*column)();
      return figure_cell(marked(figure, format_size(figure.waste_bytes())), figure.waste_bytes());
    });
  };
  const auto any = [&](auto has) { return std::ranges::any_of(view.rows(), has); };
  const bool by_allocated = order == wire::ALLOC || order == wire::ALLOC_COUNT || order == wire::RATE;
  // A live screen keeps room for the widest figure, so that its columns stay still.
  const int size_width = table.over_time || table.brief ? 9 : 0;

  // A lower bound has no error bar, but other rows beside it may.
  const auto has_error = [&](const wire::Figure& (wire::Row::*column)() const) {
    const auto has = [column](const wire::Row& row) { return (row.*column)().error_bytes() >= 1; };
    return has(view.total()) || any(has);
  };

  if (!is_live_unknown && (!table.brief || !by_allocated)) {
    add("LIVE", size_width, 0, order == wire::LIVE,
        [](auto& row) { return figure_cell(bytes_text(row.live()), row.live().bytes()); });
    if (has_error(&wire::Row::live)) {
      add("+-", 4,
          by_allocated                    ? 4
          : view.by() == wire::BY_PROCESS ? 2
                                          : 1,
          false, [](auto& row) { return TextLine(error_text(row.live()), Style::kDim); });
    }
    if (view.summary().real_sizes() && !by_allocated) add_waste(&wire::Row::live);
    if (table.over_time) {
      add("GROWTH/s", size_width + 1, 1, order == wire::GROWTH,
          [&view](auto& row) { return rate_cell(view, row.growth(), row.live(), true); });
    }
    add("OBJECTS", 0, view.by() == wire::BY_PROCESS ? 9 : 4, order == wire::LIVE_COUNT,
        [](auto& row) { return figure_cell(objects_text(row.live()), row.live().objects()); });
  }
  if (!table.brief && !is_live_unknown && any([](auto& row) { return row.has_unknown(); })) {
    add("UNKNOWN", 0, 5, false,
        [](auto& row) { return figure_cell(bytes_text(row.unknown()), row.unknown().bytes()); });
  }
  if (!table.brief && any([](auto& row) { return row.shared_bytes() > 0; })) {
    add("SHARED", 0, 5, false, [](auto& row) {
      return figure_cell(marked(row.live(), format_size(row.shared_bytes())), row.shared_bytes());
    });
  }
  if (table.over_time) {
    add("ALLOC/s", size_width, view.by() == wire::BY_PROCESS ? 6 : 2, order == wire::RATE,
        [&view](auto& row) { return rate_cell(view, row.rate(), row.allocated(), false); });
  }
  if (!table.brief || by_allocated) {
    add("ALLOCATED", 0, table.over_time ? 7 : 2, order == wire::ALLOC,
        [](auto& row) { return figure_cell(bytes_text(row.allocated()), row.allocated().bytes()); });
    if (has_error(&wire::Row::allocated)) {
      add("+-", 4, order == wire::ALLOC ? 1 : 8, false,
          [](auto& row) { return TextLine(error_text(row.allocated()), Style::kDim); });
    }
    if (view.summary().real_sizes() && by_allocated) add_waste(&wire::Row::allocated);
    add("ALLOCS", 0, table.over_time ? 10 : 3, order == wire::ALLOC_COUNT,
        [](auto& row) { return figure_cell(objects_text(row.allocated()), row.allocated().objects()); });
  }
  if (any([](auto& row) { return row.has_finding(); })) {
    add("VERDICT", 9, 1, false, [](const wire::Row& row) {
      const auto verdict = row.finding().verdict();
      const Style style = verdict == wire::Finding::LEAK        ? Style::kBad
                          : verdict == wire::Finding::UNDECIDED ? Style::kWarning
                                                                : Style::kDim;
      return row.has_finding() ? TextLine(std::string(name_of(kVerdictNames, verdict)), style) : TextLine();
    });
    columns.back().left_aligned = true;
  }
  if (table.trend && !is_live_unknown) {
    add("TREND", 0, view.by() == wire::BY_PROCESS ? 8 : 3, false,
        [&table](auto& row) { return row.live().lower_bound() ? TextLine() : table.trend(row); });
    columns.back().left_aligned = true;
  }
  return columns;
}

TextLine stack_name(const wire::Row& row, bool with_site, int width) {
  TextLine name;
  bool at_site = true;
  for (const wire::Frame& frame : row.stack()) {
    if (frame.wrapper()) continue;
    const bool is_site = std::exchange(at_site, false);
    if (is_site && !with_site) continue;
    if (name.width() > width) break;
    if (!is_site) name.add(name.spans.empty() ? "< " : " < ", Style::kDim);
    name.add(short_name(brief_name(frame.function()), kMaxNameWidth));
    if (frame.line() != 0) name.add(":" + std::to_string(frame.line()), Style::kDim);
  }
  return name.spans.empty() ? frame_line(row.site(), width) : name;
}

std::string short_type(const std::string& type, int width) {
  return text_width(type) <= width ? type
                                   : TextLine(profile::without_template_arguments(type)).clip(width).text();
}

TextLine row_name(const wire::Row& row, wire::Grouping by, int width) {
  const wire::Frame& site = row.site();
  if (by == wire::BY_PROCESS) return command_line(row.process(), width);
  if (by == wire::BY_TYPE)
    return row.type().empty() ? TextLine("[no type]", Style::kDim)
                              : TextLine(short_type(row.type(), std::min(width, kMaxNameWidth)));
  if (by != wire::BY_FILE) return frame_line(site, width);
  const std::string& file = site.file().empty() ? site.module() : site.file();
  return TextLine(file.empty() ? "[no file]" : keep_end(file, std::min(width, 2 * kMaxNameWidth)));
}

}  // namespace

TextLine row_title(const wire::Row& row, wire::Grouping by, int width) {
  return by == wire::BY_STACK ? stack_name(row, true, width) : row_name(row, by, width);
}

int title_width(const wire::View& view, int first, int end, int width) {
  if (width >= kUnlimitedWidth) return 0;
  // This leaves 30 of 80 columns, which hold two sizes and an error bar.
  const int most = width * 5 / 8;
  int widest = 0;
  for (int row = first; row < end && widest < most; ++row)
    widest = std::max(widest, row_title(view.rows(row), view.by(), width).width());
  return std::min(widest, most);
}

std::vector<Column> capture_columns(const std::function<const wire::Image&(int row)>& image) {
  const auto allocator = [image](int row) {
    return TextLine(allocators_text(image(row)),
                    image(row).allocators().empty() ? Style::kWarning : Style::kPlain);
  };
  const auto mode = [image](int row) {
    return image(row).end() == wire::Image::RUNNING ? TextLine(image(row).mode())
                                                    : TextLine(state_text(image(row)), Style::kDim);
  };
  const auto interval = [image](int row) {
    const auto bytes = static_cast<double>(image(row).sample_bytes());
    return bytes == 0 ? TextLine("all", Style::kDim) : TextLine(format_size(bytes));
  };
  const auto overhead = [image](int row) { return TextLine(percent_text(image(row).overhead_percent())); };
  const auto coverage = [image](int row) {
    if (image(row).allocators().empty()) return TextLine("-", Style::kDim);
    return TextLine(coverage_text(image(row).coverage()),
                    image(row).coverage() < 1 ? Style::kWarning : Style::kPlain);
  };
  return {{"ALLOCATOR", allocator, true, 0, 2},
          {"MODE", mode, true, 0, 3},
          {"SAMPLE", interval, false, 0, 6},
          {"COST", overhead, false, 0, 2},
          {"COVER", coverage, false, 0, 2}};
}

TextLines ViewTable::lines(const wire::View& view, int first, int end, int width) const {
  std::vector<Column> columns = figure_columns(*this, view);
  const bool processes = view.by() == wire::BY_PROCESS;
  if (processes) {
    const auto image = [&view](int row) -> const wire::Image& { return view.rows(row).process(); };
    columns.insert(columns.begin(),
                   {"PID", [image](int row) { return TextLine(std::to_string(image(row).pid())); }});
    if (!brief) std::ranges::move(capture_columns(image), std::back_inserter(columns));
  }
  std::string title(name_of(kGroupingNames, view.by()));
  for (char& c : title) c -= 'a' - 'A';
  int room = 0;
  columns.push_back({title,
                     [&](int row) {
                       return view.by() == wire::BY_STACK ? stack_name(view.rows(row), !one_site, room)
                                                          : row_name(view.rows(row), view.by(), room);
                     },
                     true});
  // Beside growth, a row gives up a little of its name so that its verdict can stay.
  const int title_room = std::min(title_width(view, first, end, width), over_time ? width * 11 / 20 : width);
  const int least = processes ? std::max({10, width / 4 - 10, std::min(title_room, width / 5)})
                    : view.by() == wire::BY_STACK ? width / 2
                                                  : std::max(22, title_room);
  room = room_for_last(columns, first, end, width, least);
  return lay_out(columns, first, end, width, least);
}

}  // namespace allocprof::cli
