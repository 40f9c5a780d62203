#include "cli/top/top_panes.h"

#include <fmt/core.h>

#include "cli/notices.h"
#include "cli/wording.h"

namespace allocprof::cli {
namespace {

using Glossary = std::initializer_list<std::pair<const char*, const char*>>;

constexpr Glossary kKeyHelp = {{"Up Down j k", "Move; also PgUp, PgDn, Home and End"},
                               {"Enter, Esc", "Open a process, a site's stacks or a stack; go back"},
                               {"c", "Show a row's callers as a tree; Right opens and Left closes"},
                               {"s S", "Sort by live, live-count, growth, alloc, alloc-count or rate"},
                               {"g G", "Group by site, function, file, stack, type or process"},
                               {"Tab, /", "Sites or processes; filter by text"},
                               {"p, m, t", "Show or hide the processes; the memory pane; the graph"},
                               {"Space, b", "Pause or resume; mark a baseline and show changes, or stop"},
                               {"e", "Export: folded stacks for *.folded, else pprof"},
                               {"w, q", "Read all warnings and notes; quit"}};

constexpr Glossary kColumnHelp = {
    {"LIVE OBJECTS", "Allocated and not yet freed; TREND is its recent history"},
    {"GROWTH ALLOC/s", "Change of LIVE, and bytes allocated, over the last 5 to 10 s"},
    {"VERDICT", "leak, turnover, steady or undecided, as in 'allocprof leaks'"},
    {"~ +- >= ?", "An estimate, its 95% error; a lower bound; an unknown figure"},
    {"UNKNOWN", "Blocks whose free may have been missed; not in LIVE"},
    {"SHARED", "Also held since a fork, but counted under another process"},
    {"COST COVER", "Probes' share of a core, and the share of time under probes"}};

TextLines help_pane(int width) {
  TextLines lines;
  for (const auto& [title, glossary] : {std::pair{"Keys", kKeyHelp}, {"Columns", kColumnHelp}}) {
    lines.emplace_back(title, Style::kBold);
    for (auto [term, meaning] : glossary) {
      for (const TextLine& line : wrap("", meaning, Style::kPlain, std::max(width - 18, 10))) {
        lines.emplace_back(fmt::format("  {:16}", std::exchange(term, "")), Style::kAccent).add(line);
      }
    }
    lines.emplace_back();
  }
  lines.pop_back();
  return lines;
}

TextLines caveats_pane(const TopState& state, int width) {
  TextLines lines;
  if (state.fault) append(lines, wrap("error: ", state.fault->message, Style::kBad, width));
  const auto& view = state.levels.back().view;
  if (view) append(lines, caveat_lines(view->summary(), width));
  for (const std::string& notice : state.notices) {
    if (!view || !is_said_in(view->summary(), notice))
      append(lines, wrap("", notice, Style::kWarning, width));
  }
  if (lines.empty()) lines.emplace_back("There are no warnings or notes.");
  return lines;
}

TextLines stack_pane(const wire::Row& row, int width) {
  TextLines lines;
  lines.emplace_back("live       ", Style::kDim).add(figure_text(row.live()));
  lines.emplace_back("allocated  ", Style::kDim).add(figure_text(row.allocated()));
  lines.emplace_back();
  int depth = 0;
  for (const wire::Frame& frame : row.stack()) {
    append(lines, wrap(fmt::format("{:3}  ", depth++), frame.function(),
                       frame.wrapper() ? Style::kDim : Style::kPlain, width));
    std::string place = frame.line() != 0 ? fmt::format("{}:{}", frame.file(), frame.line()) : frame.file();
    if (!frame.module().empty()) place += (place.empty() ? "in " : " in ") + frame.module();
    if (!place.empty()) append(lines, wrap("       ", place, Style::kDim, width));
  }
  return lines;
}

}  // namespace

TextLines pane_lines(const TopState& state, int width) {
  if (state.pane == TopState::Pane::kHelp) return help_pane(width);
  return state.pane == TopState::Pane::kStack ? stack_pane(state.opened_stack, width)
                                              : caveats_pane(state, width);
}

}  // namespace allocprof::cli
