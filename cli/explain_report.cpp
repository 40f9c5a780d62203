#include "cli/explain_report.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "base/units.h"
#include "cli/choices.h"
#include "cli/wording.h"

namespace allocprof::cli {
namespace {

using Part = wire::Explanation::Part;

TextLine share_line(uint64_t bytes, bool estimated, uint64_t whole) {
  const double percent = 100 * static_cast<double>(bytes) / static_cast<double>(std::max<uint64_t>(whole, 1));
  TextLine line(fmt::format("{:>11}", (estimated ? "~" : "") + format_size(static_cast<double>(bytes))));
  return line.add(fmt::format("{:5.0f}%  ", percent), Style::kDim);
}

TextLine whole_line(const wire::Explanation& explanation) {
  return TextLine(fmt::format("{} ({}) has {} resident", printable(explanation.comm()), explanation.pid(),
                              format_size(static_cast<double>(explanation.rss_bytes()))),
                  Style::kBold);
}

TextLines warning_lines(const wire::Explanation& explanation, int width) {
  if (explanation.unknown_live_warning().empty()) return {};
  return wrap("warning: ", printable(explanation.unknown_live_warning()), Style::kWarning, width);
}

// Largest first. What is unexplained is shown even if there is none.
TextLines part_lines(const wire::Explanation& explanation) {
  std::vector<Part> parts(explanation.parts().begin(), explanation.parts().end());
  std::erase_if(parts,
                [](const Part& part) { return part.bytes() == 0 && part.kind() != Part::UNEXPLAINED; });
  std::ranges::sort(parts, std::greater(), &Part::bytes);
  TextLines lines;
  for (const Part& part : parts) {
    lines.push_back(share_line(part.bytes(), part.estimated(), explanation.rss_bytes())
                        .add(std::string(name_of(kPartNames, part.kind()))));
  }
  return lines;
}

template <class Sites>
void append_site_lines(TextLines& lines, const char* title, const Sites& sites, uint64_t whole, int width) {
  constexpr int kMaxSites = 5;
  if (sites.empty()) return;
  lines.emplace_back();
  lines.emplace_back(title, Style::kBold);
  for (int at = 0; at < std::min(sites.size(), kMaxSites); at++) {
    wire::Frame frame;
    frame.set_function(sites[at].function());
    frame.set_file(sites[at].file());
    frame.set_line(sites[at].line());
    TextLine line = share_line(sites[at].bytes(), sites[at].estimated(), whole);
    lines.push_back(line.add(frame_line(frame, width - line.width())));
  }
}

}  // namespace

TextLines explanation_report(const wire::Explanation& explanation, int width) {
  TextLines lines{whole_line(explanation)};
  append(lines, warning_lines(explanation, width));
  append(lines, part_lines(explanation));
  append_site_lines(lines, "Free space is pinned by", explanation.pinning(), explanation.rss_bytes(), width);
  append_site_lines(lines, "Direct mappings were made by", explanation.mapping(), explanation.rss_bytes(),
                    width);
  lines.emplace_back();
  for (const std::string& note : explanation.notes()) append(lines, wrap("note: ", note, Style::kDim, width));
  append(lines, wrap("", explanation.advice(), Style::kAccent, width));
  return lines;
}

TextLines explanation_pane(const std::optional<Result<wire::Explanation>>& explanation, int width,
                           int height) {
  if (!explanation) return {TextLine("Reading its pages...", Style::kDim)};
  TextLines lines;
  if (*explanation) {
    const TextLines advice = wrap("", (*explanation)->advice(), Style::kAccent, width);
    lines.push_back(whole_line(**explanation));
    append(lines, warning_lines(**explanation, width));
    append(lines, part_lines(**explanation));
    lines.resize(std::min<size_t>(lines.size(), std::max<ptrdiff_t>(height - std::ssize(advice), 3)));
    append(lines, advice);
  } else {
    lines = wrap("", printable(explanation->error().message), Style::kWarning, width);
  }
  lines.resize(std::min<size_t>(lines.size(), height));
  return lines;
}

}  // namespace allocprof::cli
