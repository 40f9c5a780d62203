#include "cli/leak_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <span>

#include "base/buckets.h"
#include "base/units.h"
#include "cli/choices.h"
#include "cli/view_table.h"

namespace allocprof::cli {
namespace {

constexpr int kLabelWidth = 11;
constexpr const char* kLeastUnseenText = " Growth outside the allocators shows only from 16 MiB.";
constexpr std::array<const char*, kSizeBuckets> kSizeLabels{
    "<=16B", "<=64B", "<=256B", "<=1K", "<=4K", "<=16K", "<=64K", "<=256K", "<=1M", "<=16M", ">16M"};
constexpr std::array<const char*, kAgeBuckets> kAgeLabels{"<=1ms", "<=10ms", "<=100ms", "<=1s", "<=10s",
                                                          "<=1m",  "<=10m",  "<=1h",    ">1h"};

TextLine labelled(const char* label) {
  return TextLine(fmt::format("{:{}}", label, kLabelWidth), Style::kDim);
}

void add_histogram(TextLines& lines, const char* label, const google::protobuf::RepeatedField<double>& counts,
                   std::span<const char* const> names, int width) {
  const double total = std::accumulate(counts.begin(), counts.end(), 0.0);
  std::vector<int> shown;
  for (int at = 0; at < std::min(counts.size(), static_cast<int>(names.size())); ++at) {
    if (counts[at] > 0) shown.push_back(at);
  }
  while (!shown.empty() && total > 0) {
    TextLine line = labelled(label);
    for (const int at : shown) {
      const double percent = 100 * counts[at] / total;
      if (at != shown[0]) line.add("  ");
      line.add(names[at], Style::kDim).add(percent < 1 ? " <1%" : fmt::format(" {:.0f}%", percent));
    }
    if (line.width() <= width) return lines.push_back(line);
    shown.erase(std::ranges::min_element(shown, {}, [&](int at) { return counts[at]; }));
  }
}

std::string pids_text_of(const wire::Finding& finding) {
  constexpr int kMaxListed = 4;
  const auto listed = std::span(finding.pids().data(), std::min(finding.pids_size(), kMaxListed));
  const std::string pids =
      fmt::format("{}{}", fmt::join(listed, ", "), finding.pids_size() > kMaxListed ? ", ..." : "");
  if (finding.processes() <= 1) return "pid " + pids;
  return fmt::format("{} of the {} processes that allocate here: pid {}", finding.pids_size(),
                     finding.processes(), pids);
}

std::string lost_text(const wire::Row& row) {
  if (!row.has_unreachable_share()) return "?";
  const double percent = 100 * row.unreachable_share();
  if (percent > 0 && percent < 1) return "<1%";
  return fmt::format("{}{:.0f}%", row.live().estimated() ? "~" : "", percent);
}

TextLines leak_lines(const wire::Row& row, wire::Grouping by, int width) {
  const wire::Finding& finding = row.finding();
  TextLines lines{TextLine("leak: ", Style::kBad).add(row_title(row, by, width - 6))};
  const auto add = [&](const char* label, const std::string& text) {
    for (const TextLine& line : wrap("", text, Style::kPlain, std::max(width - kLabelWidth, 20)))
      lines.push_back(labelled(std::exchange(label, "")).add(line));
  };
  add("why", finding.reason());
  add("where", pids_text_of(finding));
  if (row.unreachable_share() > 0) {
    add("lost", lost_text(row) + " of its live bytes are unreachable: nothing in the process leads to them");
  } else if (row.has_unreachable_share()) {
    add("lost", "none was found to be unreachable; 'allocprof inspect' shows who holds its blocks");
  }
  std::vector<std::string> quarters;
  for (int quarter = 1; quarter <= 4 && finding.live_bytes_size() >= 4; ++quarter) {
    quarters.push_back((row.live().estimated() ? "~" : "") +
                       format_size(finding.live_bytes(finding.live_bytes_size() * quarter / 4 - 1)));
  }
  add("growth", fmt::format("{}", fmt::join(quarters, " -> ")));
  append(lines, shape_lines(row.shape(), width));
  return lines;
}

TextLines verdict_table(const wire::View& view, bool by_churn, int width) {
  const auto mark = [&](int row, const std::string& number) {
    return marked(view.rows(row).allocated(), number);
  };
  const auto verdict = [&](int row) {
    const auto found = view.rows(row).finding().verdict();
    return TextLine(std::string(name_of(kVerdictNames, found)), found == wire::Finding::LEAK ? Style::kBad
                                                                : found == wire::Finding::UNDECIDED
                                                                    ? Style::kWarning
                                                                    : Style::kDim);
  };
  const auto growth = [&](int row) {
    if (view.rows(row).live().lower_bound()) return TextLine("?");
    return TextLine(view.rows(row).has_shape() ? mark(row, rate_text(view.rows(row).growth(), true)) : "-");
  };
  const auto brief = [&](int row) {
    const auto& lifetimes = view.rows(row).shape().lifetimes();
    return TextLine(lifetimes.empty() ? "-" : mark(row, format_count(lifetimes[0])));
  };
  const auto brief_bytes = [&](int row) {
    return TextLine(view.rows(row).has_shape()
                        ? mark(row, format_size(view.rows(row).shape().short_lived_bytes()))
                        : "-");
  };
  int room = 0;
  std::vector<Column> columns{
      {"VERDICT", verdict, true, 0, by_churn ? 3 : 0},
      {"LIVE", [&](int row) { return TextLine(bytes_text(view.rows(row).live())); }},
      {"GROWTH/s", growth, false, 0, by_churn ? 4 : 0},
      {"OBJECTS", [&](int row) { return TextLine(objects_text(view.rows(row).live())); }, false, 0, 5},
      {"SHORT-LIVED", brief, false, 0, by_churn ? 0 : 1, by_churn}};
  if (std::ranges::any_of(view.rows(), &wire::Row::has_unreachable_share))
    columns.insert(columns.begin() + 2,
                   {"LOST", [&](int row) { return TextLine(lost_text(view.rows(row))); }});
  if (by_churn) columns.push_back({"THEIR BYTES", brief_bytes});
  columns.push_back({"WHERE", [&](int row) { return row_title(view.rows(row), view.by(), room); }, true});
  const int least = title_width(view, 0, view.rows_size(), width);
  room = room_for_last(columns, 0, view.rows_size(), width, least);
  return lay_out(columns, 0, view.rows_size(), width, least);
}

std::string smallest_leak_text(const wire::View& view) {
  const wire::Finding& all = view.total().finding();
  if (all.smallest_leak_blocks() == 0) return {};
  const std::string blocks =
      fmt::format(" A steady leak of {} blocks in all would have shown", all.smallest_leak_blocks());
  if (all.smallest_leak_rate() == 0) return blocks + ".";
  return fmt::format(
      "{}; but if they are sampled together with the busiest allocations, only from {} a second.", blocks,
      format_size(all.smallest_leak_rate()));
}

}  // namespace

// A leak can be ruled out only in a heap that was seen whole.
std::string leak_conclusion(const wire::View& view) {
  const wire::Summary& summary = view.summary();
  const auto first = view.rows().empty() ? wire::Finding::STEADY : view.rows(0).finding().verdict();
  const std::string& unseen = view.total().finding().reason();
  if (first == wire::Finding::LEAK) return unseen.empty() ? "" : "Besides what is listed, " + unseen + ".";
  if (!unseen.empty()) return "Leaks cannot be ruled out, since " + unseen + ".";
  if (summary.live_heap() == wire::Summary::UNKNOWN)
    return "Leaks cannot be judged, since the live heap is unknown.";
  if (summary.live_heap() != wire::Summary::KNOWN)
    return "Leaks cannot be ruled out, since part of the live heap is unknown.";
  if (summary.has_uncovered_heap() || summary.uncovered() > 0)
    return "Leaks cannot be ruled out, since not every heap here is covered.";
  if (view.rows().empty()) return {};
  const std::string smallest = smallest_leak_text(view);
  if (first == wire::Finding::UNDECIDED)
    return "No leak is certain, but not every site is cleared." + smallest;
  if (!smallest.empty()) return "No leak was found." + smallest + kLeastUnseenText;
  return summary.exact() ? "No leak was found: every block has been freed."
                         : "Leaks cannot be ruled out after so short a time.";
}

TextLines shape_lines(const wire::Shape& shape, int width) {
  TextLines lines;
  add_histogram(lines, "live sizes", shape.sizes(), kSizeLabels, width);
  add_histogram(lines, "live ages", shape.ages(), kAgeLabels, width);
  add_histogram(lines, "freed at", shape.lifetimes(), kAgeLabels, width);
  return lines;
}

TextLines leak_report(const wire::View& view, wire::Query::Question question, int width) {
  const wire::Summary& summary = view.summary();
  const std::string subject = subject_text(summary);
  TextLines lines{TextLine(subject.empty() ? "heap profile" : subject, Style::kBold), TextLine()};
  if (summary.elapsed_seconds() > 0) lines[0].add(", " + format_seconds(summary.elapsed_seconds()));
  lines[0].add(", " + accuracy_text(summary));
  if (view.total().live().lower_bound())
    lines.insert(lines.begin() + 1, labelled("live").add(live_total_text(view), Style::kWarning));
  if (view.rows().empty()) {
    append(lines, wrap("", emptiness_text(view), Style::kPlain, width));
  } else {
    const TextLines table = verdict_table(view, question == wire::Query::CHURN, width);
    append(lines, table);
    if (const uint32_t more = view.row_count() - view.rows_size(); more > 0)
      lines.emplace_back(fmt::format("and {} more; --limit 0 shows all", more), Style::kDim);
    if (table[0].text().find("SHORT-LIVED") != std::string::npos)
      lines.emplace_back("SHORT-LIVED counts the objects that were freed within 1 ms.", Style::kDim);
    if (view.total().live().lower_bound()) append(lines, legend_lines(view));
  }
  const std::string sentence = question == wire::Query::LEAKS ? leak_conclusion(view) : "";
  const TextLines conclusion = sentence.empty() ? TextLines() : wrap("", sentence, Style::kBold, width);
  if (view.rows().empty()) append(lines, conclusion);
  // Each takes up to seven lines, and the report should fit a screen or two.
  constexpr int kMaxExplained = 5;
  for (int at = 0; question == wire::Query::LEAKS && at < std::min(view.rows_size(), kMaxExplained); ++at) {
    const wire::Row& row = view.rows(at);
    const auto verdict = row.finding().verdict();
    lines.emplace_back();
    if (at == 0) append(lines, conclusion);
    if (view.total().live().unknown()) break;  // Every row has the same reason, which the warnings give.
    if (verdict == wire::Finding::LEAK) {
      append(lines, leak_lines(row, view.by(), width));
    } else if (verdict == wire::Finding::STEADY) {
      if (at > 0) lines.pop_back();
      break;
    } else {
      lines.push_back(TextLine(std::string(name_of(kVerdictNames, verdict)) + ": ", Style::kBold)
                          .add(row_title(row, view.by(), width - kLabelWidth)));
      append(lines, wrap(std::string(kLabelWidth, ' '), row.finding().reason(), Style::kPlain, width));
    }
  }
  const TextLines caveats = caveat_lines(summary, width);
  if (!caveats.empty()) lines.emplace_back();
  append(lines, caveats);
  return lines;
}

}  // namespace allocprof::cli
