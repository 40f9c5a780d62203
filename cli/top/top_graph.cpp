#include "cli/top/top_graph.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "base/units.h"

namespace allocprof::cli {
namespace {

constexpr int kScaleWidth = 10;  // As wide as "~1.00 MiB", and a blank.

struct Reading {
  double seconds = 0;  // Since the first point.
  double bytes = 0;
};

// Each column has its highest reading, or else lies on the line between two. In a long gap, as while the
// screen was paused, nothing is known.
std::vector<std::optional<double>> columns_of(const std::vector<Reading>& readings, double span, int count) {
  const double longest_gap = std::max(3.0, 4 * span / static_cast<double>(readings.size()));
  const auto column_at = [&](double seconds) {
    return static_cast<int>(std::clamp(seconds / span * count, 0.0, count - 1.0));
  };
  std::vector<std::optional<double>> columns(count);
  for (size_t at = 0; at < readings.size(); ++at) {
    const auto [seconds, bytes] = readings[at];
    const int column = column_at(seconds);
    columns[column] = std::max(columns[column].value_or(bytes), bytes);
    if (at == 0 || seconds - readings[at - 1].seconds > longest_gap) continue;
    const int previous = column_at(readings[at - 1].seconds);
    for (int between = previous + 1; between < column; ++between) {
      const double share = static_cast<double>(between - previous) / (column - previous);
      columns[between] = std::lerp(readings[at - 1].bytes, bytes, share);
    }
  }
  return columns;
}

TextLines chart(const std::string& title, const std::vector<Reading>& readings, double span, bool is_estimate,
                const ScreenSize& size) {
  constexpr std::array kBlocks{" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  constexpr std::array kAscii{" ", "_", "_", ".", ".", "o", "o", "#", "#"};
  constexpr int kSteps = kBlocks.size() - 1;
  const auto columns = columns_of(readings, span, size.width - kScaleWidth);
  const double most = std::ranges::max(readings, {}, &Reading::bytes).bytes;
  double low = most;
  for (const std::optional<double>& bytes : columns) low = std::min(low, bytes.value_or(low));
  // A wobble of under 2% stays small.
  const double high = std::max({most, low * 1.02, low + 1});
  TextLines lines{TextLine(std::string(kScaleWidth, ' ') + title, Style::kDim).clip(size.width)};
  for (int row = size.height - 1; row >= 0; --row) {
    const bool has_label = row == 0 || (row == size.height - 1 && most > low);
    const std::string label = has_label ? (is_estimate ? "~" : "") + format_size(row == 0 ? low : high) : "";
    std::string bars;
    for (const std::optional<double>& bytes : columns) {
      const int steps =
          bytes
              ? 1 + static_cast<int>(std::lround((*bytes - low) / (high - low) * (size.height * kSteps - 1)))
              : 0;
      bars += (size.unicode ? kBlocks : kAscii)[std::clamp(steps - row * kSteps, 0, kSteps)];
    }
    lines.emplace_back(fmt::format("{:>{}} ", label, kScaleWidth - 1), Style::kDim).add(bars, Style::kAccent);
  }
  return lines;
}

}  // namespace

TextLines graph_lines(std::span<const wire::View::Point> points, const wire::Figure& live, int rows,
                      const ScreenSize& size) {
  std::vector<Reading> heap, resident;
  double span = 0;
  for (const wire::View::Point& point : points) {
    const double nanos =
        static_cast<double>(point.unix_nanos()) - static_cast<double>(points[0].unix_nanos());
    span = std::max(span, nanos / 1e9);
    if (!live.lower_bound() && std::isfinite(point.live_bytes())) heap.push_back({span, point.live_bytes()});
    if (point.rss_bytes() > 0) resident.push_back({span, static_cast<double>(point.rss_bytes())});
  }
  const int charts = (heap.empty() ? 0 : 1) + (resident.empty() ? 0 : 1);
  if (span <= 0 || charts == 0) return {};
  const ScreenSize part{charts == 1 ? size.width : size.width / 2 - 1, rows, size.unicode};
  const std::string over = " over " + format_seconds(span);
  TextLines lines =
      heap.empty() ? TextLines(rows + 1) : chart("live bytes" + over, heap, span, live.estimated(), part);
  if (resident.empty()) return lines;
  const TextLines right = chart("RSS" + over, resident, span, false, part);
  for (size_t row = 0; row < lines.size(); ++row) lines[row].pad(size.width - part.width).add(right[row]);
  return lines;
}

}  // namespace allocprof::cli
