#include "profile/formats/html/table_entries.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "profile/views/diff.h"

namespace allocprof::profile {
namespace {

const std::string& file_or_module(const wire::Frame& frame) {
  return frame.file().empty() ? frame.module() : frame.file();
}

}  // namespace

uint32_t TextTable::number_of(std::string_view text) {
  if (const auto known = numbers_.find(text); known != numbers_.end()) return known->second;
  const auto number = static_cast<uint32_t>(texts_.size());
  numbers_.emplace(texts_.emplace_back(text), number);
  return number;
}

void TableEntries::list(SiteFinder& sites, uint32_t stack, wire::Grouping by, std::pair<double, double> size,
                        std::vector<uint32_t>& numbers) {
  numbers.clear();
  // Lines move from build to build, so a comparison has no table of them.
  if (is_comparison_ && by == wire::BY_SITE) return;
  const std::span<const uint64_t> found = sites.keys(stack, by);
  for (const uint64_t key : std::vector(found.begin(), found.end())) {
    const auto [position, added] = rows_.try_emplace(RowKey{by, key});
    TopRow& row = position->second;
    if (added) row.entry = entry_for(sites, stack, {by, key});
    if (added || size > row.size) row = {row.entry, stack, size};
    if (std::ranges::count(numbers, row.entry) == 0) numbers.push_back(row.entry);
  }
}

uint32_t TableEntries::entry_for(SiteFinder& sites, uint32_t stack, RowKey key) {
  const auto next = static_cast<uint32_t>(entries_.size());
  if (is_comparison_) {
    const wire::Frame frame = sites.row_frame(stack, key.first, key.second);
    const std::string_view name =
        key.first == wire::BY_FILE ? base_name(file_or_module(frame)) : stable_name(frame.function());
    // All the offsets of a module have one stable name, and only their named callers tell them apart.
    const std::string_view caller = key.first == wire::BY_FILE ? "" : stable_name(frame.caller().function());
    const auto [match, added] =
        matches_.try_emplace(RowKey{key.first, combine_keys(text_key(name), text_key(caller))}, next);
    if (!added) return match->second;
  }
  entries_.emplace_back();
  return next;
}

void TableEntries::finish_profile(SiteFinder& sites) {
  // Several rows of a comparison can share an entry. The largest comes last, and so names it.
  std::vector<std::pair<RowKey, TopRow>> rows(rows_.begin(), rows_.end());
  std::ranges::sort(rows, {}, [](const auto& row) { return std::tie(row.second.size, row.first); });
  for (const auto& [key, row] : rows) {
    if (row.entry >= named_)
      entries_[row.entry] = describe(sites.row_frame(row.stack, key.first, key.second), key.first);
  }
  named_ = entries_.size();
  rows_.clear();
}

TableEntries::Entry TableEntries::describe(const wire::Frame& frame, wire::Grouping by) {
  std::string place = file_or_module(frame);
  if (by == wire::BY_FILE) return {texts_.number_of(place.empty() ? "[no file]" : place)};
  const std::string_view name = is_comparison_ ? stable_name(frame.function()) : frame.function();
  if (frame.file().empty() && name.starts_with(frame.module() + "+")) place.clear();
  if (by == wire::BY_SITE && !frame.file().empty() && frame.line() != 0)
    place += fmt::format(":{}", frame.line());
  const std::string remark = frame.has_caller()                            ? "in " + frame.caller().function()
                             : by == wire::BY_SITE && !frame.via().empty() ? "via " + frame.via()
                                                                           : "";
  return {texts_.number_of(name), texts_.number_of(place), texts_.number_of(remark)};
}

}  // namespace allocprof::profile
