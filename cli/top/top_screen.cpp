#include "cli/top/top_screen.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "base/units.h"
#include "cli/choices.h"
#include "cli/explain_report.h"
#include "cli/leak_report.h"
#include "cli/notices.h"
#include "cli/source.h"
#include "cli/top/caller_table.h"
#include "cli/top/top_graph.h"
#include "cli/top/top_panes.h"
#include "cli/view_table.h"
#include "cli/wording.h"

namespace allocprof::cli {
namespace {

// A smaller window has no room for the header, one figure and a name.
constexpr int kSmallestWidth = 40;
constexpr int kSmallestHeight = 10;

int height_of(const TextLines& lines) { return static_cast<int>(lines.size()); }

TextLine spread(TextLine left, const TextLine& right, int width) {
  return left.clip(width - right.width() - 2).pad(width - right.width()).add(right);
}

// Scaled to its own range, but a wobble of under 2% stays small.
TextLine sparkline(const std::deque<double>& values, bool unicode) {
  constexpr std::array kBlocks{"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  constexpr std::array kAscii{"_", ".", ",", "-", "=", "+", "*", "#"};
  std::string text(TopLevel::kTrendLength - values.size(), ' ');
  if (values.empty()) return TextLine(text);
  const auto [low, high] = std::ranges::minmax(values);
  const double range = std::max({high - low, high / 50, 1.0});
  for (const double value : values)
    text += (unicode ? kBlocks : kAscii)[static_cast<size_t>((value - low) / range * 7.49)];
  return TextLine(text, low == high ? Style::kDim : Style::kAccent);
}

class TopPainter {
 public:
  TopPainter(TopState& state, const ScreenSize& size)
      : state_(state), level_(state.levels.back()), size_(size), is_live_(state.file.empty()) {}

  TextLines paint() {
    TextLines lines{title_line()};
    if (state_.pane == TopState::Pane::kList) {
      append(lines, header());
      append(lines, list(size_.height - height_of(lines) - 1));
    } else {
      lines.emplace_back();
      append(lines, full_pane(size_.height - 3));
    }
    lines.resize(size_.height - 1);
    lines.push_back(footer());
    return lines;
  }

 private:
  TextLine title_line() const {
    const auto& root = state_.levels.front().view;
    TextLine title("allocprof", Style::kAccent);
    if (!is_live_) title.add("  " + printable(base_name(state_.file)));
    if (const auto kind = level_.query.selection().profile(); kind != wire::Selection::HEAP)
      title.add(kind == wire::Selection::MAPPED ? "  mapped" : "  resident", Style::kAccent);
    if (root) title.add("  " + subject_text(root->summary()), Style::kBold);
    for (size_t i = 1; i < state_.levels.size(); ++i)
      title.add(" > ", Style::kDim).add(state_.levels[i].title, Style::kBold);

    TextLine status;
    if (state_.fault) {
      status.add(state_.fault->code == kNoDaemon ? "DISCONNECTED  " : "STALE  ", Style::kBad);
    } else if (state_.paused) {
      status.add("PAUSED  ", Style::kWarning);
    } else if (is_live_ && level_.view && level_.view->summary().running() == 0 &&
               level_.view->summary().processes() > 0) {
      status.add("ENDED  ", Style::kWarning);
    }
    if (state_.baseline_unix_nanos != 0) status.add("CHANGE SINCE MARK  ", Style::kWarning);
    if (level_.view && level_.view->summary().elapsed_seconds() > 0) {
      status.add(format_seconds(level_.view->summary().elapsed_seconds()), Style::kDim);
    }
    return spread(title, status, size_.width);
  }

  // Adds "label value" if it fits.
  void add_fact(TextLine& line, const std::string& label, const std::string& value,
                Style style = Style::kPlain) const {
    TextLine fact(line.spans.empty() ? "" : "   ");
    fact.add(label.empty() ? "" : label + " ", Style::kDim).add(value, style);
    if (line.spans.empty() || line.width() + fact.width() <= size_.width) line.add(fact);
  }

  TextLines header() const {
    TextLines lines(2);
    if (level_.view) {
      const wire::Summary& summary = level_.view->summary();
      const wire::Row& total = level_.view->total();
      const bool blind = summary.uncovered() > 0 && summary.uncovered() == summary.processes();
      add_fact(lines[0], "live", blind ? "not covered" : live_total_text(*level_.view),
               total.live().lower_bound() ? Style::kWarning : Style::kBold);
      if (is_live_ && !blind && !is_tree()) {
        if (!total.live().lower_bound()) add_fact(lines[0], "growth", growth_text(total) + "/s");
        add_fact(lines[0], "alloc", marked(total.allocated(), rate_text(total.rate(), false)) + "/s");
      }
      if (!blind) add_fact(lines[0], "allocated", bytes_text(total.allocated()));
      if (summary.rss_bytes() > 0)
        add_fact(lines[1], "RSS", format_size(static_cast<double>(summary.rss_bytes())));
      add_fact(lines[1], "", accuracy_text(summary), summary.exact() ? Style::kGood : Style::kPlain);
      add_fact(lines[1], "lost", std::to_string(summary.lost_events()),
               summary.lost_events() > 0 ? Style::kBad : Style::kPlain);
      if (is_live_) add_fact(lines[1], "overhead", percent_text(summary.overhead_percent()));
      if (summary.coverage() < 1)
        add_fact(lines[1], "coverage", coverage_text(summary.coverage()), Style::kWarning);
      if (summary.has_subject() && summary.processes() == 1 && !blind) {
        add_fact(lines[1], "", allocators_text(summary.subject()) + " by " + summary.subject().mode(),
                 Style::kDim);
      }
    }
    if (level_.view && size_.height >= 20 && !level_.view->total().live().lower_bound())
      append(lines, shape_lines(level_.view->total().shape(), size_.width));
    append(lines, graph());
    append(lines, caveats());
    return lines;
  }

  bool is_tree() const { return level_.query.has_callers(); }

  // Stacks and the memory pane need the room more.
  TextLines graph() const {
    const bool is_crowded =
        level_.query.has_within() || level_.query.by() == wire::BY_STACK || state_.memory_pane;
    if (!state_.graph || !level_.view || size_.width < 60 || size_.height < (is_crowded ? 40 : 20)) return {};
    const wire::Summary& summary = level_.view->summary();
    if (summary.uncovered() > 0 && summary.uncovered() == summary.processes()) return {};
    return graph_lines(level_.timeline, level_.view->total().live(), size_.height < 30 ? 2 : 4, size_);
  }

  TextLines caveats() const {
    TextLines lines;
    if (state_.fault) {
      append(lines, wrap("",
                         state_.fault->code == kNoDaemon
                             ? "The daemon is gone. These are its last figures; retrying."
                             : state_.fault->message,
                         Style::kBad, size_.width));
    }
    if (state_.has_new_notice && !(level_.view && is_said_in(level_.view->summary(), state_.notices.front())))
      append(lines, wrap("", state_.notices.front(), Style::kWarning, size_.width));
    if (level_.view) append(lines, caveat_lines(level_.view->summary(), size_.width));
    // Where the live heap is unknown, its warning matters more than the rows, so it gets twice the room.
    const int share = level_.view && level_.view->total().live().unknown() ? 4 : 8;
    if (const int most = std::clamp(size_.height / share, 1, 6); height_of(lines) > most) {
      lines.resize(most);
      lines.back() = spread(lines.back(), TextLine("w: more", Style::kAccent), size_.width);
    }
    return lines;
  }

  TextLine rule(const std::string& left, const std::string& right) const {
    const auto dashes = [this](int count) {
      std::string text;
      for (int i = 0; i < count; ++i) text += size_.unicode ? "─" : "-";
      return text;
    };
    const std::string tail = right.empty() ? "" : " " + right + " " + dashes(1);
    TextLine line(dashes(1) + " ", Style::kDim);
    line.add(left).clip(size_.width - text_width(tail) - 2).add(" ");
    return line.add(dashes(size_.width - line.width() - text_width(tail)) + tail, Style::kDim);
  }

  ViewTable table() const {
    const wire::Order order = level_.query.order();
    return {.order = order, .over_time = is_live_ || order == wire::GROWTH || order == wire::RATE};
  }

  TextLines list(int height) {
    const wire::Order order =
        level_.view ? shown_order(*level_.view, level_.query.order()) : level_.query.order();
    std::string choice =
        fmt::format("by {}, sorted by {}", is_tree() ? "caller" : name_of(kGroupingNames, level_.query.by()),
                    name_of(kOrderNames, order));
    if (!level_.query.filter().empty()) choice += fmt::format(", with '{}'", level_.query.filter());
    if (table().over_time && !is_tree() && level_.rows() > 0 && size_.width >= 70) {
      choice += ", rates over " + format_seconds(level_.view->window_seconds());
    }
    TextLines lines{rule(
        choice, level_.rows() == 0 ? "" : fmt::format("{}/{}", level_.cursor + 1, level_.view->row_count()))};
    if (!level_.view) {
      if (!state_.fault) lines.emplace_back("Reading symbols...", Style::kDim);
      return lines;
    }
    const TextLines below = pane(height - 1);
    const int rows = state_.page_rows = std::max(height - 2 - height_of(below), 1);
    if (level_.rows() == 0) {
      append(lines, wrap("", emptiness_text(*level_.view), Style::kPlain, size_.width));
    } else {
      level_.scroll = std::clamp(std::min(level_.scroll, level_.rows() - rows),
                                 std::max(level_.cursor - rows + 1, 0), level_.cursor);
      ViewTable main = table();
      main.one_site = level_.query.has_within() && level_.query.within().by() == wire::BY_SITE;
      if (is_live_)
        main.trend = [this](const wire::Row& row) {
          return sparkline(level_.trends[row.key()], size_.unicode);
        };
      const int end = std::min(level_.scroll + rows, level_.rows());
      append(lines, is_tree() ? caller_lines(level_, level_.scroll, end, size_.width)
                              : main.lines(*level_.view, level_.scroll, end, size_.width));
      lines[2 + level_.cursor - level_.scroll].highlighted = true;
    }
    lines.resize(height - height_of(below));
    append(lines, below);
    return lines;
  }

  // Under the list: the selected stack, the processes, or the selected row in full.
  TextLines pane(int height) const {
    const wire::Row* row = level_.selected();
    if (height < 10) return {};
    if (state_.memory_pane) {
      TextLines lines{
          rule(state_.explained.empty() ? "resident memory" : "resident memory of " + state_.explained,
               "m: close")};
      append(lines, explanation_pane(state_.explanation, size_.width, height - 5));
      return lines;
    }
    if (row && level_.view->by() == wire::BY_STACK)
      return stack_pane(*row, std::max(height / 2, height - level_.rows() - 1));
    TextLines lines = row ? verdict_lines(*row) : TextLines{};
    if (state_.process_pane && level_.processes && level_.processes->rows_size() > 1 && !is_tree() &&
        level_.view->by() != wire::BY_PROCESS) {
      const wire::View& view = *level_.processes;
      const int rows = std::min(view.rows_size(), std::max(height / 3 - 1, 2));
      lines.push_back(rule("processes", fmt::format("{} of {}", rows, view.row_count())));
      append(lines, table().lines(view, 0, rows, size_.width));
      return lines;
    }
    if (row) lines.emplace_back(details(*row), Style::kDim);
    return lines;
  }

  // The reason for the selected row's verdict.
  TextLines verdict_lines(const wire::Row& row) const {
    if (!row.has_finding()) return {};
    const wire::Finding& finding = row.finding();
    TextLines lines = wrap(std::string(name_of(kVerdictNames, finding.verdict())) + ": ", finding.reason(),
                           finding.verdict() == wire::Finding::LEAK ? Style::kBad : Style::kDim, size_.width);
    if (lines.size() > 2) lines[1].add(" " + lines[2].text()).clip(size_.width);
    lines.resize(std::min<size_t>(lines.size(), 2));
    return lines;
  }

  static std::string details(const wire::Row& row) {
    if (row.has_process()) {
      const wire::Image& image = row.process();
      return fmt::format("{}, {}, RSS {}{}: {}", allocators_text(image), mode_text(image),
                         format_size(static_cast<double>(image.rss_bytes())),
                         image.unit().empty() ? "" : ", " + image.unit(), command_text(image));
    }
    const wire::Frame& site = row.site();
    const std::string place = site.file().empty() ? site.module()
                              : site.line() == 0  ? site.file()
                                                  : fmt::format("{}:{}", site.file(), site.line());
    return fmt::format("allocated {}{}", figure_text(row.allocated()), place.empty() ? "" : " at " + place);
  }

  TextLines stack_pane(const wire::Row& row, int height) const {
    // If frames must go, the wrappers go first.
    int first = 0;
    while (row.stack_size() - first >= height && row.stack(first).wrapper()) ++first;
    const int end = std::min(row.stack_size(), first + height - 1);
    TextLines lines{rule("stack", end - first < row.stack_size()
                                      ? fmt::format("Enter: all {} frames", row.stack_size())
                                      : "")};
    for (int i = first; i < end; ++i) {
      lines.emplace_back(fmt::format("{:3}  ", i), Style::kDim)
          .add(frame_line(row.stack(i), size_.width - 5));
    }
    lines.resize(height);
    return lines;
  }

  TextLines full_pane(int height) {
    TextLines lines = pane_lines(state_, size_.width);
    state_.page_rows = height;
    state_.pane_scroll = std::min(state_.pane_scroll, std::max(height_of(lines) - height, 0));
    lines.erase(lines.begin(), lines.begin() + state_.pane_scroll);
    more_below_ = height_of(lines) > height;
    return lines;
  }

  TextLine footer() const {
    if (state_.prompt != TopState::Prompt::kNone) {
      TextLine line(state_.prompt == TopState::Prompt::kFilter ? "Filter: " : "Export to: ", Style::kAccent);
      std::string_view tail = state_.input;
      while (text_width(tail) > size_.width - line.width() - 1) take_character(tail);
      return line.add(std::string(tail));
    }
    if (!state_.message.empty()) return TextLine(state_.message, Style::kBold);
    TextLine line;
    const auto hint = [&](const char* key, const char* action, int reserved = 15) {
      TextLine more(key, Style::kAccent);
      more.add(fmt::format(" {}  ", action), Style::kDim);
      if (line.width() + more.width() + reserved <= size_.width) line.add(more);
    };
    if (state_.pane != TopState::Pane::kList) {
      hint("Esc", "back", 0);
      if (more_below_) hint("Down", "more", 0);
      return line;
    }
    hint("Enter", is_tree() ? "open or close" : "open");
    if (state_.levels.size() > 1 || !level_.query.filter().empty()) hint("Esc", "back");
    if (!is_tree()) hint("c", "callers");
    hint("s", "sort");
    if (!is_tree()) hint("g", "group");
    if (!is_tree()) hint("/", "filter");
    if (is_live_) hint("Space", state_.paused ? "resume" : "pause");
    hint("e", "export");
    if (is_live_) hint("b", state_.baseline == 0 ? "baseline" : "unmark");
    if (!is_tree()) hint("Tab", level_.query.by() == wire::BY_PROCESS ? "sites" : "processes");
    return line.add("?", Style::kAccent)
        .add(" help  ", Style::kDim)
        .add("q", Style::kAccent)
        .add(" quit", Style::kDim);
  }

  TopState& state_;
  TopLevel& level_;
  ScreenSize size_;
  bool is_live_;
  bool more_below_ = false;
};

}  // namespace

TextLines draw_top(TopState& state, const ScreenSize& size) {
  const bool fits = size.width >= kSmallestWidth && size.height >= kSmallestHeight;
  TextLines lines =
      fits ? TopPainter(state, size).paint()
           : wrap("",
                  fmt::format("Enlarge this window to {}x{}, or press q.", kSmallestWidth, kSmallestHeight),
                  Style::kPlain, size.width);
  lines.resize(size.height);
  for (TextLine& line : lines) line.clip(size.width);
  return lines;
}

}  // namespace allocprof::cli
