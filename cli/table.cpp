#include "cli/table.h"

#include <algorithm>

namespace allocprof::cli {
namespace {

constexpr int kColumnGap = 2;

struct FilledColumn {
  const Column* column = nullptr;
  TextLines cells;  // The title first.
  int width = 0;
};

FilledColumn fill(const Column& column, int first, int end) {
  FilledColumn filled{
      &column, {TextLine(column.title, column.sorted ? Style::kAccent : Style::kBold)}, column.min_width};
  for (int row = first; row < end; ++row) filled.cells.push_back(column.cell(row));
  for (const TextLine& cell : filled.cells) filled.width = std::max(filled.width, cell.width());
  return filled;
}

int width_of(const std::vector<FilledColumn>& columns) {
  int width = 0;
  for (const FilledColumn& column : columns) width += column.width + kColumnGap;
  return width;
}

// All but the last column, as many as fit.
std::vector<FilledColumn> fit_leading(const std::vector<Column>& columns, int first, int end, int room) {
  std::vector<FilledColumn> kept;
  for (size_t i = 0; i + 1 < columns.size(); ++i) kept.push_back(fill(columns[i], first, end));
  const auto dispensability = [](const FilledColumn& filled) {
    return filled.column->sorted ? 0 : filled.column->dispensability;
  };
  while (!kept.empty() && width_of(kept) > room) {
    const auto least_needed = std::ranges::max_element(kept, {}, dispensability);
    if (dispensability(*least_needed) == 0) break;
    kept.erase(least_needed);
  }
  return kept;
}

}  // namespace

int room_for_last(const std::vector<Column>& columns, int first, int end, int width, int last_width) {
  return width - width_of(fit_leading(columns, first, end, width - last_width));
}

TextLines lay_out(const std::vector<Column>& columns, int first, int end, int width, int last_width) {
  const std::vector<FilledColumn> leading = fit_leading(columns, first, end, width - last_width);
  const FilledColumn last = fill(columns.back(), first, end);
  TextLines lines(last.cells.size());
  for (size_t row = 0; row < lines.size(); ++row) {
    for (const FilledColumn& filled : leading) {
      const TextLine& cell = filled.cells[row];
      const int slack = filled.width - cell.width();
      const int before = filled.column->left_aligned ? 0 : slack;
      lines[row].add(std::string(before, ' ')).add(cell).add(std::string(slack - before + kColumnGap, ' '));
    }
    lines[row].add(last.cells[row]).clip(width);
  }
  return lines;
}

}  // namespace allocprof::cli
