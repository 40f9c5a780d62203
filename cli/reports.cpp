#include "cli/reports.h"

#include <fmt/format.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/view_table.h"
#include "profile/model/summary.h"

namespace allocprof::cli {
namespace {

// Each level takes two columns, so a deeper tree would push its commands off the screen.
constexpr uint32_t kMaxIndent = 24;

void add_totals(TextLines& lines, const wire::View& view, const char* live_word) {
  lines.emplace_back(fmt::format("{:13}", "allocated"), Style::kDim)
      .add(figure_text(view.total().allocated()));
  lines.emplace_back(fmt::format("{:13}", live_word), Style::kDim)
      .add(live_total_text(view), view.total().live().lower_bound() ? Style::kWarning : Style::kPlain);
}

void add_caveats(TextLines& lines, const wire::Summary& summary, int width) {
  const TextLines caveats = caveat_lines(summary, width);
  if (!caveats.empty()) lines.emplace_back();
  append(lines, caveats);
}

TextLine heading(const wire::Summary& summary) {
  const std::string subject = subject_text(summary);
  TextLine line(subject.empty() ? "heap profile" : subject, Style::kBold);
  if (summary.elapsed_seconds() > 0) line.add(", " + format_seconds(summary.elapsed_seconds()));
  if (summary.rss_bytes() > 0) line.add(", RSS " + format_size(static_cast<double>(summary.rss_bytes())));
  return line.add(", " + accuracy_text(summary));
}

double seconds_between(int64_t from, int64_t to) {
  return (static_cast<double>(to) - static_cast<double>(from)) / 1e9;
}

// The branches to the left of each node, drawn from the bottom up.
std::vector<std::string> branches(const wire::Lineage& lineage) {
  std::vector<std::string> drawn(lineage.nodes_size());
  std::vector<bool> continues;  // By depth: whether a later node hangs from that level.
  for (int i = lineage.nodes_size() - 1; i >= 0; --i) {
    const uint32_t depth = lineage.nodes(i).depth();
    continues.resize(depth + 1);
    for (uint32_t level = depth > kMaxIndent ? depth - kMaxIndent : 1; level < depth; ++level) {
      drawn[i] += continues[level] ? "| " : "  ";
    }
    if (depth > 0) drawn[i] += continues[depth] ? "|-" : "`-";
    continues[depth] = true;
  }
  return drawn;
}

std::string targets_text(const wire::Targets& targets) {
  std::vector<std::string> words;
  if (targets.all()) words.emplace_back("--all");
  if (!targets.pids().empty()) words.push_back(fmt::format("--pid {}", fmt::join(targets.pids(), ",")));
  for (const std::string& name : targets.names()) words.push_back("--name " + name);
  for (const std::string& cgroup : targets.cgroups()) words.push_back("--cgroup " + cgroup);
  for (const std::string& unit : targets.units()) words.push_back("--unit " + unit);
  if (targets.no_children()) words.emplace_back("--no-children");
  return words.empty() ? "none" : printable(fmt::format("{}", fmt::join(words, " ")));
}

// The caveats that a view of the daemon's running processes would have, but for those that need samples.
wire::Summary status_summary(const wire::Status& status) {
  profile::Profile profile;
  profile.images.assign(status.processes().begin(), status.processes().end());
  profile.health = status.health();
  // The summary has one note for all of the gate's pauses, and a status has one more for each.
  for (wire::Image& image : profile.images) {
    if (image.gate_pause_seconds() > 0 && !image.notes().empty()) image.mutable_notes()->RemoveLast();
  }
  return profile::summarize(*profile::Scope::create(profile, {}));
}

}  // namespace

TextLines view_report(const wire::View& view, wire::Order order, int width) {
  const bool over_time = order == wire::GROWTH || order == wire::RATE;
  TextLines lines{heading(view.summary())};
  if (view.summary().uncovered() == 0 || view.summary().uncovered() < view.summary().processes())
    add_totals(lines, view, "live");
  lines.emplace_back();
  if (view.rows().empty()) {
    append(lines, wrap("", emptiness_text(view), Style::kPlain, width));
  } else {
    const TextLines table = ViewTable{order, over_time}.lines(view, 0, view.rows_size(), width);
    append(lines, table);
    if (const uint32_t more = view.row_count() - view.rows_size(); more > 0) {
      lines.emplace_back(fmt::format("and {} more; --limit 0 shows all", more), Style::kDim);
    }
    if (over_time)
      lines.emplace_back("Growth and rate are over " + format_seconds(view.window_seconds()) + ".",
                         Style::kDim);
    append(lines, legend_lines(view));
  }
  add_caveats(lines, view.summary(), width);
  return lines;
}

TextLines peak_lines(const wire::View& sites, const wire::View& processes, int width) {
  TextLines lines;
  lines.emplace_back(fmt::format("{:13}", "peak"), Style::kDim).add(figure_text(sites.total().live()));
  if (sites.total().live().unknown()) return lines;
  // Rows with under a twentieth of the peak did not cause it.
  const auto add_rows = [&](const wire::View& view, const char* label) {
    for (const wire::Row& row : view.rows()) {
      if (row.live().bytes() < std::max(view.total().live().bytes() / 20, 1.0)) break;
      TextLine line(fmt::format("{:13}", std::exchange(label, "")), Style::kDim);
      line.add(fmt::format("{:10} ", bytes_text(row.live())));
      if (row.has_process()) line.add(fmt::format("pid {}: ", row.process().pid()));
      lines.push_back(line.add(row_title(row, view.by(), width - line.width())).clip(width));
    }
  };
  if (processes.summary().processes() > 1) add_rows(processes, "  held by");
  add_rows(sites, "  from");
  return lines;
}

TextLines run_report(const wire::View& allocated, const wire::View& live, const wire::View& processes,
                     int width, const TextLines& peak) {
  const wire::Summary& summary = allocated.summary();
  TextLines lines;
  if (allocated.rows().empty()) {
    append(lines, wrap("", emptiness_text(allocated), Style::kPlain, width));
    add_caveats(lines, summary, width);
    return lines;
  }
  lines.emplace_back(fmt::format("{:13}", "profiled"), Style::kDim)
      .add(fmt::format("{}, {}", count_of(summary.processes(), "process", "processes"),
                       accuracy_text(summary)));
  add_totals(lines, allocated, summary.detached() + summary.running() == 0 ? "never freed" : "live");
  append(lines, peak);
  const auto add_table = [&](const wire::View& view, wire::Order order, int rows) {
    if (rows == 0) return;
    lines.emplace_back();
    append(lines, ViewTable{.order = order, .brief = true}.lines(view, 0, rows, width));
  };
  add_table(allocated, wire::ALLOC, allocated.rows_size());
  add_table(live, wire::LIVE, static_cast<int>(std::ranges::count_if(live.rows(), [](auto& row) {
              return row.live().bytes() > 0 && !row.live().unknown();
            })));
  if (summary.processes() > 1) add_table(processes, wire::ALLOC, processes.rows_size());
  add_caveats(lines, summary, width);
  return lines;
}

TextLines lineage_report(const wire::Lineage& lineage, int width) {
  if (lineage.nodes().empty()) return {TextLine("This profile describes no processes.")};
  const std::vector<std::string> drawn = branches(lineage);
  const auto image = [&](int row) -> const wire::Image& { return lineage.nodes(row).image(); };
  const auto size = [&](const wire::Figure& (wire::Lineage::Node::*figure)() const) {
    return [&lineage, figure](int row) { return TextLine(bytes_text((lineage.nodes(row).*figure)())); };
  };
  const auto lifetime = [&](int row) {
    const bool running = image(row).end() == wire::Image::RUNNING;
    const int64_t end = running ? lineage.summary().time_unix_nanos() : image(row).end_unix_nanos();
    const int64_t start = image(row).start_unix_nanos();
    return TextLine(start <= 0 || end < start ? "-" : format_seconds(seconds_between(start, end)));
  };
  const auto state = [&](int row) {
    const bool failed = image(row).wait_status() != 0 || image(row).oom_killed();
    return TextLine(state_text(image(row)), failed                                     ? Style::kBad
                                            : image(row).end() == wire::Image::RUNNING ? Style::kGood
                                                                                       : Style::kDim);
  };
  const auto command = [&](int row) {
    TextLine line(drawn[row], Style::kDim);
    if (image(row).origin() == wire::Image::FORK) line.add("(fork) ", Style::kDim);
    if (image(row).allocators().empty() && image(row).end() != wire::Image::EXECUTED)
      line.add("(not covered) ", Style::kWarning);
    if (image(row).folded_images() > 0)
      line.add(fmt::format("(with {} ended) ", image(row).folded_images()), Style::kDim);
    return line.add(command_line(image(row), width / 3));
  };
  using Node = wire::Lineage::Node;
  TextLines lines = lay_out({{"PID", [&](int row) { return TextLine(std::to_string(image(row).pid())); }},
                             {"LIVE", size(&Node::live)},
                             {"ALLOCATED", size(&Node::allocated)},
                             {"IN TREE", size(&Node::tree_allocated), false, 0, 1},
                             {"TIME", lifetime, false, 0, 2},
                             {"STATE", state, true},
                             {"COMMAND", command, true}},
                            0, lineage.nodes_size(), width, 20);
  add_caveats(lines, lineage.summary(), width);
  return lines;
}

TextLines status_report(const wire::Status& status, int64_t now_unix_nanos, int width) {
  TextLines lines;
  lines.emplace_back("allocprofd " + status.version(), Style::kBold)
      .add(fmt::format(", pid {}, up {}", status.daemon_pid(),
                       format_seconds(seconds_between(status.start_unix_nanos(), now_unix_nanos))));
  lines.emplace_back("targets      ", Style::kDim).add(targets_text(status.targets()));
  lines.emplace_back("mechanism    ", Style::kDim).add(status.mechanism());
  const uint64_t lost = status.health().lost_events();
  lines.emplace_back("lost events  ", Style::kDim)
      .add(std::to_string(lost), lost > 0 ? Style::kBad : Style::kPlain);
  lines.emplace_back();
  const auto image = [&](int row) -> const wire::Image& { return status.processes(row); };
  std::vector<Column> columns{
      {"PID", [&](int row) { return TextLine(std::to_string(image(row).pid())); }},
      {"RSS", [&](int row) { return TextLine(format_size(static_cast<double>(image(row).rss_bytes()))); }}};
  std::ranges::move(capture_columns(image), std::back_inserter(columns));
  columns.push_back({"COMMAND", [&](int row) { return command_line(image(row), width / 3); }, true});
  append(lines, status.processes().empty() ? TextLines{TextLine(emptiness_text({}))}
                                           : lay_out(columns, 0, status.processes_size(), width, 12));
  add_caveats(lines, status_summary(status), width);
  return lines;
}

TextLines diagnosis_report(const wire::Diagnosis& diagnosis, int width) {
  int name_width = 0;
  for (const wire::Check& check : diagnosis.checks())
    name_width = std::max(name_width, text_width(check.name()));
  TextLines lines;
  for (const wire::Check& check : diagnosis.checks()) {
    TextLine lead = check.verdict() == wire::Check::OK        ? TextLine("ok", Style::kGood)
                    : check.verdict() == wire::Check::LIMITED ? TextLine("limited", Style::kWarning)
                                                              : TextLine("FAILED", Style::kBad);
    lead.pad(9).add(printable(check.name()), Style::kBold).pad(name_width + 11);
    const int room = std::max(width - lead.width(), 20);
    TextLines text = wrap("", printable(check.detail()), Style::kPlain, room);
    if (!check.cure().empty()) append(text, wrap("-> ", printable(check.cure()), Style::kAccent, room));
    for (const TextLine& line : text)
      lines.push_back(std::exchange(lead, TextLine().pad(lead.width())).add(line));
  }
  return lines;
}

}  // namespace allocprof::cli
