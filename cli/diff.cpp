// `allocprof diff`: asks two files or moments for all their rows, and prints what changed between them.
#include "profile/views/diff.h"

#include <fmt/core.h>

#include <cmath>
#include <future>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/compared_html.h"
#include "cli/invoker.h"
#include "cli/json.h"
#include "cli/source.h"
#include "cli/view_table.h"
#include "cli/wording.h"
#include "profile/model/foreign_figures.h"
#include "profile/views/moment.h"

namespace allocprof::cli {
namespace {

constexpr uint32_t kDiffRows = 30;

struct DiffSide {
  std::unique_ptr<Source> source;
  wire::View view;
  wire::Query query;
};

// A file of that name goes before a moment.
Result<DiffSide> open_side(const std::string& side, Options options) {
  if (side == "-" || ::access(side.c_str(), F_OK) == 0 || side.find('/') != std::string::npos) {
    options.file = side;
  } else if (const auto moment = profile::parse_moment(side, to_unix_nanos(monotonic_nanos()))) {
    options.at = *moment;
  } else {
    return fail("there is no such file, and " + moment.error().message);
  }
  auto source = Source::open(options.file, options.socket, options.moment());
  if (!source) return fail(source.error());
  wire::Query query;
  *query.mutable_selection() = options.selection;
  query.set_by(options.by.value_or(wire::BY_SITE));
  query.set_share_frames(true);
  auto view = (*source)->view(query);
  if (!view && view.error().code == ENODATA) return fail(printable(side) + ": " + view.error().message);
  if (!view) return fail(view.error());
  return DiffSide{std::move(*source), std::move(*view), query};
}

// Otherwise one side's bytes would be in a wrapper's row and the other's in its callers', and all would seem
// to have moved.
Result<> agree_on_wrappers(DiffSide& before, DiffSide& after) {
  for (const auto& [side, names] : {std::pair{&before, profile::wrappers_to_agree(before.view, after.view)},
                                    {&after, profile::wrappers_to_agree(after.view, before.view)}}) {
    if (names.empty()) continue;
    side->query.mutable_selection()->mutable_wrappers()->Assign(names.begin(), names.end());
    auto view = side->source->view(side->query);
    if (!view) return fail(view.error());
    side->view = std::move(*view);
  }
  return {};
}

Result<> write_diff_html(const Options& options, const DiffSide& before, const DiffSide& after,
                         OutputFile& output) {
  wire::ExportRequest request;
  *request.mutable_selection() = options.selection;
  request.set_format(wire::ExportRequest::HTML);
  request.set_base_name(printable(base_name(options.compared[0])));
  request.set_name(printable(base_name(options.compared[1])));
  if (options.order && options.order != wire::GROWTH)
    request.set_measure(options.order == wire::RATE ? wire::ALLOC : *options.order);
  return export_compared_html(*after.source, request, *before.source)
      .and_then([&](const wire::ExportReply& html) { return output.commit(html.contents()); });
}

std::string change_text(const wire::Figure& figure, bool of_objects = false) {
  const double value = of_objects ? figure.objects() : figure.bytes();
  if (of_objects ? figure.lacks_objects() : figure.lacks_bytes()) return "-";
  if (figure.unknown()) return "?";
  if (std::abs(value) < 0.5) return figure.estimated() ? "~0" : "0";
  return fmt::format("{}{}{}", figure.estimated() ? "~" : "", value > 0 ? "+" : "-",
                     (of_objects ? format_count : format_size)(std::abs(value)));
}

std::string margin_text(const wire::Figure& figure) {
  return figure.unknown() || figure.error_bytes() < 1 ? "" : format_size(figure.error_bytes());
}

// Dim where sampling alone could have made it.
TextLine change_cell(const wire::Figure& figure) {
  const bool is_noise = figure.unknown() || std::abs(figure.bytes()) <= figure.error_bytes();
  return TextLine(change_text(figure), is_noise             ? Style::kDim
                                       : figure.bytes() > 0 ? Style::kWarning
                                                            : Style::kGood);
}

TextLines diff_table(const wire::View& view, int width) {
  std::vector<Column> columns;
  const auto add = [&](const char* title, const char* count_title, auto figure, int dispensability) {
    const auto of = [&view, figure](int row) -> const wire::Figure& { return (view.rows(row).*figure)(); };
    columns.push_back({title, [of](int row) { return change_cell(of(row)); }});
    if ((view.total().*figure)().error_bytes() >= 1)
      columns.push_back({"+-", [of](int row) { return TextLine(margin_text(of(row)), Style::kDim); }, false,
                         0, dispensability});
    columns.push_back({count_title, [of](int row) { return TextLine(change_text(of(row), true)); }, false, 0,
                       2 + dispensability});
  };
  add("LIVE", "OBJECTS", &wire::Row::live, 0);
  add("ALLOCATED", "ALLOCS", &wire::Row::allocated, 1);
  int room = 0;
  columns.push_back({"WHERE", [&](int row) { return row_title(view.rows(row), view.by(), room); }, true});
  const int least = title_width(view, 0, view.rows_size(), width);
  room = room_for_last(columns, 0, view.rows_size(), width, least);
  return lay_out(columns, 0, view.rows_size(), width, least);
}

TextLines diff_report(const wire::View& view, const Options& options, int width) {
  TextLines lines{TextLine(printable(options.compared[0] + " -> " + options.compared[1]), Style::kBold)};
  for (const auto& [label, figure] :
       {std::pair{"live", view.total().live()}, {"allocated", view.total().allocated()}}) {
    lines.emplace_back(fmt::format("{:13}", label), Style::kDim)
        .add(figure.unknown() ? TextLine("unknown", Style::kWarning) : change_cell(figure));
    if (!margin_text(figure).empty()) lines.back().add(" (+-" + margin_text(figure) + ")");
  }
  lines.emplace_back();
  append(lines, view.rows().empty() ? TextLines{TextLine(view.total().live().unknown() ? "No change was seen."
                                                                                       : "Nothing changed.")}
                                    : diff_table(view, width));
  if (const uint32_t more = view.row_count() - view.rows_size(); more > 0)
    lines.emplace_back(fmt::format("and {} more; --limit 0 shows all", more), Style::kDim);
  append(lines, legend_lines(view));
  const TextLines caveats = caveat_lines(view.summary(), width);
  if (!caveats.empty()) lines.emplace_back();
  append(lines, caveats);
  return lines;
}

}  // namespace

Result<int> diff_command(const Options& options) {
  if (options.compared[0] == "-" && options.compared[1] == "-") return fail("only one side can be stdin");
  std::optional<OutputFile> html;
  if (!options.output.empty()) {
    auto created = create_output(options.output);
    if (!created) return fail(created.error());
    html = std::move(*created);
  }
  auto first = std::async(std::launch::async, open_side, options.compared[0], options);
  auto after = open_side(options.compared[1], options);
  auto before = first.get();
  if (!before || !after) return fail(before ? after.error() : before.error());
  if (auto agreed = agree_on_wrappers(*before, *after); !agreed) return fail(agreed.error());
  if (auto written = html ? write_diff_html(options, *before, *after, *html) : Result<>(); !written)
    return fail(written.error());

  profile::share_absent_figures(before->view, after->view);
  if (after->view.total().live().lacks_bytes() && after->view.total().allocated().lacks_bytes())
    return fail("one file has only live figures and the other only allocated ones; compare two of a kind");
  const wire::Order order = options.order.value_or(wire::LIVE);
  auto changes =
      profile::diff(before->view, after->view, order, options.limit.value_or(options.json ? 0 : kDiffRows));
  if (!changes) return fail(changes.error());
  profile::mark_absent_figures(*changes);
  const wire::View& view = *changes;
  const auto printed = options.json ? print(view_json(view, order))
                                    : print(diff_report(view, options, output_width(STDOUT_FILENO)));
  if (!printed) return fail(printed.error());

  const wire::Figure& growth = view.total().live();
  if (options.fail_over_bytes && growth.lacks_bytes())
    return fail("--fail-over cannot be judged, since a file has no live bytes; give profiles that have them");
  if (options.fail_over_bytes && growth.unknown())
    return fail(
        "--fail-over cannot be judged, since the live heap is unknown; record with --max-overhead off");
  if (!options.fail_over_bytes || std::round(growth.bytes()) <= static_cast<double>(*options.fail_over_bytes))
    return 0;
  return fail(fmt::format("live bytes grew by {}{}, which is over --fail-over {}", bytes_text(growth),
                          growth.error_bytes() < 1 ? "" : " (+-" + margin_text(growth) + ")",
                          format_size(static_cast<double>(*options.fail_over_bytes))));
}

}  // namespace allocprof::cli
