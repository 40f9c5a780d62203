#include "cli/inspect/inspect_report.h"

#include <fmt/format.h>

#include "base/units.h"
#include "cli/table.h"
#include "cli/wording.h"

namespace allocprof::cli {
namespace {

using inspect::InspectedGroup;
using inspect::Inspection;

std::string size_text(uint64_t bytes) { return format_size(static_cast<double>(bytes)); }
std::string count_text(uint64_t count) { return format_count(static_cast<double>(count)); }

TextLines heading_lines(const Scan& scan, int width) {
  const Inspection& heap = scan.heap;
  const std::string lost = !heap.doubt.empty() ? "what is unreachable is unknown"
                           : heap.unreachable_bytes == 0
                               ? "none is unreachable"
                               : size_text(heap.unreachable_bytes) + " is unreachable";
  TextLines lines =
      wrap("",
           heap.blocks == 0
               ? fmt::format("{} ({}) has no block that can be listed", scan.comm, scan.pid)
               : fmt::format("{} ({}) has {} in {} {}blocks; {}", scan.comm, scan.pid, size_text(heap.bytes),
                             count_text(heap.blocks), heap.is_complete ? "" : "listed ", lost),
           Style::kBold, width);
  for (size_t at = 0; at < heap.allocators.size(); at++) {
    const inspect::AllocatorTotals& totals = heap.allocators[at];
    if (!totals.is_present()) continue;
    const std::string cached = totals.cached_bytes == 0 ? ""
                                                        : fmt::format(", and {} freed into threads' caches",
                                                                      size_text(totals.cached_bytes));
    append(lines, wrap(fmt::format("{:<11}", inspect::kAllocatorNames[at]),
                       fmt::format("{}{}; its own count is {}", size_text(totals.bytes), cached,
                                   size_text(totals.own_bytes)),
                       Style::kDim, width));
  }
  for (const std::string& warning : heap.warnings)
    append(lines, wrap("warning: ", warning, Style::kWarning, width));
  return lines;
}

TextLines group_table(const InspectAnswer& answer, int width) {
  const Inspection& heap = answer.scan.heap;
  const auto lost = [&](int row) {
    const uint64_t bytes = heap.groups[row].unreachable_bytes;
    if (!heap.doubt.empty()) return TextLine("?");
    return bytes == 0 ? TextLine("-", Style::kDim) : TextLine(size_text(bytes), Style::kBad);
  };
  int room = 0;
  const std::vector<Column> columns{
      {"BYTES", [&](int row) { return TextLine(size_text(heap.groups[row].bytes)); }},
      {"BLOCKS", [&](int row) { return TextLine(count_text(heap.groups[row].blocks)); }, false, 0, 1},
      {"UNREACHABLE", lost},
      {"WHAT", [&](int row) { return TextLine(heap.groups[row].name).clip(room); }, true}};
  const auto rows = static_cast<int>(answer.shown_groups);
  room = room_for_last(columns, 0, rows, width);
  TextLines lines = lay_out(columns, 0, rows, width);
  if (const size_t more = heap.groups.size() - answer.shown_groups; more > 0)
    lines.emplace_back(fmt::format("and {} more; --limit 0 shows all", more), Style::kDim);
  return lines;
}

std::string lost_path_text(std::span<const std::string> path) {
  const bool is_cycle = path[0] == inspect::kCycle;
  if (path.size() == 1) return is_cycle ? "in cycles" : "outright";
  return fmt::format("with {}{}", is_cycle ? "cycles of " : "", fmt::join(path.subspan(1), " -> "));
}

TextLines group_lines(const InspectAnswer& answer, const InspectedGroup& group, int width) {
  constexpr uint64_t kLeastShare = 20;  // A further holder is named if it has a twentieth.
  TextLines lines{TextLine(group.name, Style::kBold).clip(width)};
  const auto add_holders = [&](const std::vector<inspect::Holder>& holders, uint64_t whole, bool is_lost) {
    for (const inspect::Holder& holder : holders) {
      if (holder.bytes * kLeastShare < whole && &holder != holders.data()) break;
      append(lines, wrap(fmt::format("  {:<9}{:>9}  ", is_lost ? "lost" : "held", size_text(holder.bytes)),
                         is_lost ? lost_path_text(holder.path)
                                 : fmt::format("by {}", fmt::join(holder.path, " -> ")),
                         Style::kPlain, width));
    }
  };
  if ((group.bytes - group.unreachable_bytes) * kLeastShare >= group.bytes)
    add_holders(group.holders, group.bytes, false);
  add_holders(group.lost_holders, group.unreachable_bytes, true);
  if (const auto origin = answer.origins.find(group.number); origin != answer.origins.end()) {
    wire::Frame frame;
    frame.set_function(origin->second.function());
    frame.set_file(origin->second.file());
    frame.set_line(origin->second.line());
    TextLine line("  likely origin       ");
    lines.push_back(line.add(frame_line(frame, width - line.width())));
  }
  for (const std::string& bytes : group.contents)
    lines.push_back(TextLine("  contents            ").add("\"" + bytes + "\"", Style::kAccent).clip(width));
  return lines;
}

// The large groups, and those that have much of what is lost, whether or not the table has room for them.
std::vector<const InspectedGroup*> groups_to_describe(const InspectAnswer& answer) {
  constexpr size_t kMostLarge = 6;
  const Inspection& heap = answer.scan.heap;
  std::vector<const InspectedGroup*> chosen;
  for (size_t at = 0; at < heap.groups.size(); at++) {
    const InspectedGroup& group = heap.groups[at];
    const bool is_large = at == 0 || (at < kMostLarge && group.bytes * 50 >= heap.bytes);
    const bool is_lost =
        group.unreachable_bytes > 0 && group.unreachable_bytes * 10 >= heap.unreachable_bytes;
    if (is_lost || (at < answer.shown_groups && (is_large || !group.contents.empty())))
      chosen.push_back(&group);
  }
  return chosen;
}

}  // namespace

TextLines inspection_report(const InspectAnswer& answer, int width) {
  const Inspection& heap = answer.scan.heap;
  TextLines lines = heading_lines(answer.scan, width);
  if (!heap.groups.empty()) {
    lines.emplace_back();
    append(lines, group_table(answer, width));
  }
  for (const InspectedGroup* group : groups_to_describe(answer)) {
    lines.emplace_back();
    append(lines, group_lines(answer, *group, width));
  }
  if (!heap.unlisted_objects.empty()) {
    lines.emplace_back();
    lines.emplace_back("C++ objects in the memory that is not listed, some of which may have been freed",
                       Style::kBold);
    for (const auto& [name, count] : heap.unlisted_objects)
      lines.push_back(TextLine(fmt::format("{:>9}  {}", count_text(count), name)).clip(width));
  }
  lines.emplace_back();
  if (heap.doubt.empty() && heap.undecided_bytes > 0) {
    append(lines, wrap("note: ",
                       fmt::format("{} changed or was freed while it was read, so its holders are unknown.",
                                   size_text(heap.undecided_bytes)),
                       Style::kDim, width));
  }
  lines.emplace_back(heap.pause_nanos == 0 ? "The process was not stopped."
                                           : fmt::format("The process was stopped for {:.1f} ms.",
                                                         static_cast<double>(heap.pause_nanos) / 1e6),
                     Style::kDim);
  return lines;
}

}  // namespace allocprof::cli
