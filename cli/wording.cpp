#include "cli/wording.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/text.h"
#include "base/units.h"
#include "profile/model/short_names.h"
#include "profile/model/wrappers.h"

namespace allocprof::cli {
namespace {

std::string interval_text(uint64_t sample_bytes) {
  return "1/" + format_size(static_cast<double>(sample_bytes));
}

}  // namespace

std::string count_of(size_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

std::string marked(const wire::Figure& figure, const std::string& number) {
  if (figure.unknown()) return "?";
  return (figure.lower_bound() ? ">=" : figure.estimated() ? "~" : "") + number;
}

std::string bytes_text(const wire::Figure& figure) {
  return figure.lacks_bytes() ? "-" : marked(figure, format_size(figure.bytes()));
}

std::string objects_text(const wire::Figure& figure) {
  return figure.lacks_objects() ? "-" : marked(figure, format_count(figure.objects()));
}

std::string error_text(const wire::Figure& figure) {
  if (figure.unknown() || figure.error_bytes() < 1) return "";
  // Thousands of percent would say less.
  if (figure.error_bytes() >= 10 * figure.bytes())
    return figure.bytes() < 0 ? "" : format_size(figure.error_bytes());
  return fmt::format("{:.0f}%", std::ceil(100 * figure.error_bytes() / figure.bytes()));
}

std::string figure_text(const wire::Figure& figure) {
  if (figure.unknown()) return "unknown";
  if (figure.lacks_bytes())
    return figure.lacks_objects() ? "absent from the file" : objects_text(figure) + " objects";
  const char* noun = std::round(figure.objects()) == 1 ? "object" : "objects";
  if (figure.lower_bound())
    return fmt::format("at least {} in {} {}", format_size(figure.bytes()), format_count(figure.objects()),
                       noun);
  const std::string error = error_text(figure);
  const std::string bytes = bytes_text(figure) + (error.empty() ? "" : " (+-" + error + ")");
  return figure.lacks_objects() ? bytes : fmt::format("{} in {} {}", bytes, objects_text(figure), noun);
}

std::string live_total_text(const wire::View& view) {
  const wire::Figure& live = view.total().live();
  if (!live.lower_bound() || live.unknown()) return figure_text(live);
  return fmt::format("partly unknown ({}); the rest is {}",
                     fmt::join(view.summary().unknown_live_allocators(), ", "),
                     figure_text(view.summary().known_live()));
}

std::string growth_text(const wire::Row& row) {
  return row.live().lower_bound() ? "?" : marked(row.live(), rate_text(row.growth(), true));
}

wire::Order shown_order(const wire::View& view, wire::Order order) {
  const bool needs_live = order == wire::LIVE || order == wire::LIVE_COUNT || order == wire::GROWTH;
  const wire::Figure &live = view.total().live(), &sorted = needs_live ? live : view.total().allocated();
  // Rows that a figure does not tell apart are in the order of their live bytes, and then of those allocated.
  if (order == wire::LIVE_COUNT || order == wire::ALLOC_COUNT ? sorted.lacks_objects() : sorted.lacks_bytes())
    return live.lacks_bytes() ? wire::ALLOC : wire::LIVE;
  return needs_live && live.unknown() ? wire::ALLOC : order;
}

TextLines legend_lines(const wire::View& view) {
  const wire::Figure &live = view.total().live(), &allocated = view.total().allocated();
  const auto has_estimate = [](const wire::Row& row) {
    const auto is_estimate = [](const wire::Figure& figure) {
      return figure.estimated() && !figure.lower_bound() && !figure.unknown();
    };
    return is_estimate(row.live()) || is_estimate(row.allocated());
  };
  TextLines lines;
  if (has_estimate(view.total()) || std::ranges::any_of(view.rows(), has_estimate))
    lines.emplace_back("~ marks an estimate, and +- is its 95% error.", Style::kDim);
  if (live.lower_bound() || live.unknown() || allocated.lower_bound() || allocated.unknown())
    lines.emplace_back(">= marks a lower bound, and ? an unknown figure.", Style::kDim);
  if (live.lacks_bytes() || live.lacks_objects() || allocated.lacks_bytes() || allocated.lacks_objects())
    lines.emplace_back("- marks a figure that is absent from the file.", Style::kDim);
  return lines;
}

std::string rate_text(double bytes_per_second, bool with_sign) {
  if (std::abs(bytes_per_second) < 0.5) return "0";
  return (with_sign && bytes_per_second > 0 ? "+" : "") + format_size(bytes_per_second);
}

std::string keep_end(std::string_view text, int width) {
  if (text_width(text) <= width) return std::string(text);
  for (int excess = text_width(text) - (width - 2); excess > 0 && !text.empty();) {
    const std::string_view before = text;
    take_character(text);
    excess -= text_width(before.substr(0, before.size() - text.size()));
  }
  return ".." + std::string(text);
}

std::string brief_name(std::string_view function) {
  return profile::without_template_arguments(profile::qualified_name(function));
}

std::string short_name(std::string_view function, int width) {
  if (text_width(function) <= width) return std::string(function);
  const std::string_view name = profile::qualified_name(function);
  if (text_width(name) <= width) return std::string(name);
  // The end of a qualified name says the most.
  const std::string brief = brief_name(function);
  for (size_t scope = text_width(brief) > width ? brief.find("::") : brief.npos; scope != brief.npos;
       scope = brief.find("::", scope + 2)) {
    if (std::string rest = ".." + brief.substr(scope + 2); text_width(rest) <= width) return rest;
  }
  return keep_end(brief, width);
}

TextLine frame_line(const wire::Frame& frame, int width) {
  constexpr int kNarrowest = 8;  // Less of a name says nothing.
  const Style style = frame.wrapper() ? Style::kDim : Style::kPlain;
  if (frame.has_caller()) {
    wire::Frame caller = frame.caller();
    if (caller.module() == frame.module()) caller.clear_module();
    const std::string lead = "  in ";
    const int spare = width - text_width(lead) - frame_line(caller, width).width();
    TextLine line(keep_end(frame.function(), std::min(std::max(spare, width * 2 / 5), kMaxNameWidth)), style);
    line.add(lead, Style::kDim);
    return line.add(frame_line(caller, width - line.width()));
  }
  const int brief = std::min(text_width(brief_name(frame.function())), kMaxNameWidth);
  std::string place(base_name(frame.file()));
  if (!place.empty() && frame.line() != 0) place += fmt::format(":{}", frame.line());
  place = keep_end(place, std::clamp(width - 2 - std::min(brief, width * 2 / 5), kNarrowest, kMaxNameWidth));
  int room = width - (place.empty() ? 0 : text_width(place) + 2);
  // A module says less than a function, so it is shown only if both fit.
  if (place.empty() && !frame.module().empty() && !frame.function().starts_with(frame.module() + "+") &&
      brief + 2 + text_width(frame.module()) <= width) {
    place = keep_end(frame.module(), kMaxNameWidth);
    room = width - text_width(place) - 2;
  }
  const std::string lead = "  via ";
  const int via_room = std::min(room - brief - text_width(lead), kMaxNameWidth);
  const std::string via = via_room < kNarrowest || frame.via().empty()
                              ? ""
                              : lead + short_name(brief_name(frame.via()), via_room);
  TextLine line(short_name(frame.function(), std::clamp(room - text_width(via), kNarrowest, kMaxNameWidth)),
                style);
  if (!place.empty()) line.add("  " + place, Style::kDim);
  return line.add(via, Style::kDim);
}

std::string allocators_text(const wire::Image& image) {
  return image.allocators().empty() ? "not covered" : fmt::format("{}", fmt::join(image.allocators(), "+"));
}

std::string mode_text(const wire::Image& image) {
  return image.sample_bytes() == 0 ? image.mode() : image.mode() + " " + interval_text(image.sample_bytes());
}

std::string state_text(const wire::Image& image) {
  if (image.end() == wire::Image::RUNNING) return "running";
  if (image.end() == wire::Image::EXECUTED) return "exec";
  if (image.end() == wire::Image::DETACHED) return "detached";
  if (image.oom_killed()) return "OOM kill";
  if (!image.has_wait_status()) return "exit";
  const int status = image.wait_status();
  if (!WIFSIGNALED(status)) return fmt::format("exit {}", WEXITSTATUS(status));
  const char* name = ::sigabbrev_np(WTERMSIG(status));
  return name ? fmt::format("SIG{}", name) : fmt::format("signal {}", WTERMSIG(status));
}

std::string command_text(const wire::Image& image) {
  if (image.id() == 0) return "[unknown process]";
  return image.command_line().empty() ? image.comm() : image.command_line();
}

TextLine command_line(const wire::Image& image, int width) {
  const std::string command = command_text(image);
  if (text_width(command) <= width) return TextLine(command);
  return TextLine(command.substr(command.rfind('/', command.find(' ')) + 1));
}

std::string percent_text(double percent) { return fmt::format("{:.1f}%", percent); }

// Rounded down, so that 100% means all.
std::string coverage_text(double coverage) {
  return fmt::format("{:.0f}%", std::floor(coverage * 100 + 1e-9));
}

std::string subject_text(const wire::Summary& summary) {
  if (!summary.has_subject())
    return summary.processes() == 0 ? "" : count_of(summary.processes(), "process", "processes");
  const std::string name = fmt::format("{} ({})", summary.subject().comm(), summary.subject().pid());
  return summary.processes() <= 1 ? name : fmt::format("{} and {} more", name, summary.processes() - 1);
}

std::string accuracy_text(const wire::Summary& summary) {
  if (summary.exact()) return "exact";
  return summary.sample_bytes() > 1 ? "sampled " + interval_text(summary.sample_bytes()) : "not exact";
}

std::string emptiness_text(const wire::View& view) {
  const wire::Summary& summary = view.summary();
  if (view.total().allocated().objects() > 0 || view.total().live().objects() > 0)
    return "Nothing matches the filter.";
  if (!summary.absent().empty()) return "No allocation was recorded.";
  if (summary.processes() == 0) return "No process is profiled; add one with 'allocprof attach --pid PID'.";
  if (summary.uncovered() == summary.processes()) {
    return "No allocator is covered, so nothing can be shown; 'allocprof doctor --pid PID' says why.";
  }
  return summary.running() > 0 ? "No allocation has been recorded yet." : "No allocation was recorded.";
}

TextLines caveat_lines(const wire::Summary& summary, int width) {
  TextLines lines;
  for (const std::string& warning : summary.warnings())
    append(lines, wrap("warning: ", warning, Style::kWarning, width));
  for (const std::string& note : summary.notes()) append(lines, wrap("note: ", note, Style::kDim, width));
  return lines;
}

}  // namespace allocprof::cli
