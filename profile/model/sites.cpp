#include "profile/model/sites.h"

#include <algorithm>

#include "base/text.h"
#include "profile/model/site_chooser.h"
#include "profile/model/wrappers.h"

namespace allocprof::profile {

uint64_t combine_keys(uint64_t first, uint64_t second) {
  uint64_t key = (first ^ first >> 31) * 0xbf58476d1ce4e5b9 + second + 0x9e3779b97f4a7c15;
  key = (key ^ key >> 29) * 0x94d049bb133111eb;
  return key ^ key >> 32;
}

uint64_t text_key(std::string_view text) { return std::hash<std::string_view>()(text); }

SiteFinder::SiteFinder(const Profile& profile, const wire::Selection& selection)
    : profile_(profile),
      symbols_(*profile.symbols),
      traits_(traits_of(symbols_)),
      is_cumulative_(selection.cumulative()),
      chooser_(std::make_unique<SiteChooser>(profile, selection)),
      function_keys_(symbols_.functions.size()) {}

SiteFinder::~SiteFinder() = default;

uint64_t SiteFinder::line_key(const Location& location, const Line& line, wire::Grouping by) {
  FunctionKeys& function = function_keys_[line.function];
  if (function.name == 0) {
    const Function& names = symbols_.functions[line.function];
    function = {text_key(names.name), names.file.empty() ? 0 : text_key(names.file)};
  }
  // Without a source file, the module is what tells two functions of one name apart.
  const uint64_t file_key = function.file != 0 ? function.file : text_key(module_of(location));
  if (by == wire::BY_FILE) return file_key;
  const uint64_t function_key = combine_keys(function.name, file_key);
  return by == wire::BY_FUNCTION ? function_key : combine_keys(function_key, line.line);
}

uint64_t SiteFinder::stack_key(uint32_t stack) {
  if (stack_keys_.empty()) {
    // A compact table stays in the cache while the far larger tree streams past.
    std::vector<uint64_t> lines_keys(symbols_.locations.size());
    stack_keys_.resize(profile_.stacks.size());
    for (size_t node = 1; node < stack_keys_.size(); ++node) {
      const auto [location, caller] = profile_.stacks[node];
      if (uint64_t& lines_key = lines_keys[location]; lines_key == 0) {
        const Location& place = symbols_.locations[location];
        for (const Line& line : place.lines)
          lines_key = combine_keys(lines_key, line_key(place, line, wire::BY_SITE));
      }
      stack_keys_[node] = combine_keys(stack_keys_[caller], lines_keys[location]);
    }
  }
  return stack_keys_[stack];
}

uint64_t SiteFinder::key(uint32_t stack, wire::Grouping by) {
  if (stack == 0) return 0;
  if (by == wire::BY_STACK) return stack_key(stack);
  const auto key_of = [&](const ChosenFrame& chosen) {
    const Location& location = location_of(chosen.node);
    return line_key(location, location.lines[chosen.line], by);
  };
  const ChosenFrame chosen = chooser_->site(stack);
  // A row shows the caller of an unnamed site, so each such caller has its own.
  const auto caller = by == wire::BY_FILE || is_cumulative_ ? std::nullopt : chooser_->named_caller(chosen);
  return caller ? combine_keys(key_of(chosen), key_of(*caller)) : key_of(chosen);
}

template <class Visit>
void SiteFinder::for_each_counted_line(uint32_t stack, const Visit& visit) {
  const ChosenFrame chosen = chooser_->site(stack);
  visit(location_of(chosen.node), location_of(chosen.node).lines[chosen.line]);
  for (uint32_t node = chosen.node; node != 0; node = profile_.stacks[node].caller) {
    const Location& location = location_of(node);
    for (size_t line = node == chosen.node ? chosen.line + 1 : 0; line < location.lines.size(); ++line) {
      const FrameRank rank = chooser_->ranks().of_line(location, line);
      // The interpreter's own functions are beneath every line that it runs, and would fill the table.
      const bool is_interpreter = chosen.rank > FrameRank::kOwn && rank <= FrameRank::kOwn;
      if (rank != FrameRank::kWrapper && !is_interpreter) visit(location, location.lines[line]);
    }
  }
}

std::span<const uint64_t> SiteFinder::keys(uint32_t stack, wire::Grouping by) {
  keys_.clear();
  if (!is_cumulative_ || stack == 0 || by == wire::BY_STACK) {
    keys_.push_back(key(stack, by));
    return keys_;
  }
  for_each_counted_line(stack, [&](const Location& location, const Line& line) {
    keys_.push_back(line_key(location, line, by));
  });
  // A function that recurses counts a block once.
  std::ranges::sort(keys_);
  keys_.erase(std::ranges::unique(keys_).begin(), keys_.end());
  return keys_;
}

wire::Frame SiteFinder::row_frame(uint32_t stack, wire::Grouping by, uint64_t row_key) {
  if (!is_cumulative_ || stack == 0 || by == wire::BY_STACK) return site(stack);
  wire::Frame found;
  for_each_counted_line(stack, [&](const Location& location, const Line& line) {
    if (line_key(location, line, by) == row_key) found = frame(location, line);
  });
  return found;
}

std::vector<std::string> SiteFinder::found_wrappers() const {
  std::vector<std::string> names;
  for (size_t function = 0; function < symbols_.functions.size(); ++function) {
    if (chooser_->found_wrappers()[function]) names.push_back(symbols_.functions[function].name);
  }
  return names;
}

std::string_view SiteFinder::module_of(const Location& location) const {
  if (location.mapping == Location::kNoMapping) return {};
  return base_name(symbols_.mappings[location.mapping].path);
}

wire::Frame SiteFinder::frame(const Location& location, const Line& line) const {
  wire::Frame frame;
  frame.set_function(symbols_.functions[line.function].name);
  frame.set_file(symbols_.functions[line.function].file);
  frame.set_line(line.line);
  frame.set_module(std::string(module_of(location)));
  return frame;
}

wire::Frame SiteFinder::site(uint32_t stack) {
  if (stack == 0) {
    wire::Frame nowhere;
    nowhere.set_function("[no stack]");
    return nowhere;
  }
  const auto frame_of = [&](const ChosenFrame& one) {
    return frame(location_of(one.node), location_of(one.node).lines[one.line]);
  };
  const ChosenFrame chosen = chooser_->site(stack);
  wire::Frame found = frame_of(chosen);
  found.set_via(chooser_->library_function(stack, chosen));
  if (const auto caller = chooser_->named_caller(chosen)) *found.mutable_caller() = frame_of(*caller);
  return found;
}

template <class Visit>
void SiteFinder::for_each_location(uint32_t stack, const Visit& visit) {
  if (stack == 0) return;
  const ChosenFrame chosen = chooser_->site(stack);
  bool is_before_site = true;
  for (uint32_t node = stack; node != 0; node = profile_.stacks[node].caller) {
    is_before_site = is_before_site && node != chosen.node;
    visit(profile_.stacks[node].location, is_before_site        ? UINT32_MAX
                                          : node == chosen.node ? chosen.line
                                                                : 0);
  }
}

void SiteFinder::append_frames(uint32_t stack, google::protobuf::RepeatedPtrField<wire::Frame>& frames) {
  for_each_location(stack, [&](uint32_t location, uint32_t wrappers) {
    const Location& place = symbols_.locations[location];
    for (uint32_t i = 0; i < place.lines.size(); ++i) {
      frames.Add(frame(place, place.lines[i]));
      frames.rbegin()->set_wrapper(i < wrappers);
    }
  });
}

void SiteFinder::append_frame_numbers(uint32_t stack, google::protobuf::RepeatedField<uint32_t>& numbers,
                                      google::protobuf::RepeatedPtrField<wire::Frame>& table) {
  if (table.empty()) table_entries_.assign(2 * symbols_.locations.size(), {});
  const auto entry_of = [&](uint32_t location, bool as_wrappers) {
    TableEntry& entry = table_entries_[2 * size_t{location} + (as_wrappers ? 1 : 0)];
    if (entry.lines != 0) return entry;
    const Location& place = symbols_.locations[location];
    entry = {static_cast<uint32_t>(table.size()), static_cast<uint32_t>(place.lines.size())};
    for (const Line& line : place.lines) {
      table.Add(frame(place, line));
      table.rbegin()->set_wrapper(as_wrappers);
    }
    return entry;
  };
  for_each_location(stack, [&](uint32_t location, uint32_t wrappers) {
    const uint32_t lines = entry_of(location, wrappers > 0).lines;
    for (uint32_t i = 0; i < lines; ++i) numbers.Add(entry_of(location, i < wrappers).first + i);
  });
}

}  // namespace allocprof::profile
