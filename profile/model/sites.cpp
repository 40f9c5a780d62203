#include "profile/model/sites.h"

#include <algorithm>

#include "base/text.h"
#include "profile/model/wrappers.h"

namespace allocprof::profile {

uint64_t combine_keys(uint64_t first, uint64_t second) {
  uint64_t key = (first ^ first >> 31) * 0xbf58476d1ce4e5b9 + second + 0x9e3779b97f4a7c15;
  key = (key ^ key >> 29) * 0x94d049bb133111eb;
  return key ^ key >> 32;
}

uint64_t text_key(std::string_view text) { return std::hash<std::string_view>()(text); }

SiteFinder::SiteFinder(const Profile& profile, const wire::Selection& /*selection*/)
    : profile_(profile),
      symbols_(*profile.symbols),
      traits_(traits_of(symbols_)),
      functions_(symbols_.functions.size()),
      locations_(symbols_.locations.size()),
      has_interpreted_frames_(std::ranges::any_of(
          symbols_.locations, [this](const Location& one) { return is_interpreted(one); })) {}

const SiteFinder::FunctionFacts& SiteFinder::function_facts(uint32_t function) {
  FunctionFacts& facts = functions_[function];
  if (!facts.known) {
    const Function& names = symbols_.functions[function];
    facts = {true, is_wrapper(names, traits_), text_key(names.name), text_key(names.file)};
  }
  return facts;
}

const SiteFinder::LocationFacts& SiteFinder::location_facts(uint32_t location) {
  LocationFacts& facts = locations_[location];
  if (facts.known) return facts;
  facts.known = true;
  const Location& place = symbols_.locations[location];
  const std::string_view module = module_of(place);
  const bool in_system = is_system_library(module, traits_);
  for (uint32_t i = 0; i < place.lines.size(); ++i) {
    const Line& line = place.lines[i];
    const FunctionFacts& function = function_facts(line.function);
    // Without a source file, the module is what tells two functions of one name apart.
    const uint64_t file_key =
        symbols_.functions[line.function].file.empty() ? text_key(module) : function.file_key;
    const uint64_t function_key = combine_keys(function.name_key, file_key);
    const uint64_t site_key = combine_keys(function_key, line.line);
    facts.lines_key = combine_keys(facts.lines_key, site_key);
    const bool first_own = facts.own_line == kAllWrappers && !in_system && !function.wrapper;
    if (first_own) facts.own_line = i;
    if (i == 0) {
      const std::string& name = symbols_.functions[line.function].name;
      facts.unnamed = name.find("+0x") != std::string::npos;
      facts.allocates =
          function.wrapper && name.find("alloc") != std::string::npos && name.find("::") == std::string::npos;
    }
    if (first_own || i == 0) {
      facts.site_key = site_key;
      facts.function_key = function_key;
      facts.file_key = file_key;
    }
  }
  facts.is_interpreted = facts.own_line != kAllWrappers && is_interpreted(place);
  return facts;
}

// A stripped library exports its malloc wrapper, but not the static function through which that calls malloc.
bool SiteFinder::is_inside_wrapper(uint32_t node) {
  const StackNode& frame = profile_.stacks[node];
  if (frame.caller == 0 || !location_facts(frame.location).unnamed) return false;
  const uint32_t caller = profile_.stacks[frame.caller].location;
  return location_facts(caller).allocates &&
         symbols_.locations[caller].mapping == symbols_.locations[frame.location].mapping;
}

// A runtime's decoder names its frames itself, so they are in no module.
bool SiteFinder::is_interpreted(const Location& location) const {
  return location.mapping == Location::kNoMapping &&
         is_programs_source(symbols_.functions[location.lines[0].function].file, traits_);
}

uint32_t SiteFinder::site_location(uint32_t stack) {
  // An interpreted line pays for what the interpreter and its extensions do for it.
  for (uint32_t node = has_interpreted_frames_ ? stack : 0; node != 0; node = profile_.stacks[node].caller) {
    const uint32_t location = profile_.stacks[node].location;
    if (location_facts(location).is_interpreted) return location;
  }
  for (uint32_t node = stack; node != 0; node = profile_.stacks[node].caller) {
    const uint32_t location = profile_.stacks[node].location;
    if (location_facts(location).own_line != kAllWrappers && !is_inside_wrapper(node)) return location;
  }
  return profile_.stacks[stack].location;
}

uint64_t SiteFinder::stack_key(uint32_t stack) {
  if (stack_keys_.empty()) {
    // A compact table stays in the cache while the far larger tree streams past.
    std::vector<uint64_t> lines_keys(locations_.size());
    stack_keys_.resize(profile_.stacks.size());
    for (size_t node = 1; node < stack_keys_.size(); ++node) {
      const auto [location, caller] = profile_.stacks[node];
      if (lines_keys[location] == 0) lines_keys[location] = location_facts(location).lines_key;
      stack_keys_[node] = combine_keys(stack_keys_[caller], lines_keys[location]);
    }
  }
  return stack_keys_[stack];
}

uint64_t SiteFinder::key(uint32_t stack, wire::Grouping by) {
  if (stack == 0) return 0;
  if (by == wire::BY_STACK) return stack_key(stack);
  const LocationFacts& facts = location_facts(site_location(stack));
  return by == wire::BY_FILE ? facts.file_key : by == wire::BY_FUNCTION ? facts.function_key : facts.site_key;
}

std::span<const uint64_t> SiteFinder::keys(uint32_t stack, wire::Grouping by) {
  keys_.assign(1, key(stack, by));
  return keys_;
}

wire::Frame SiteFinder::row_frame(uint32_t stack, wire::Grouping /*by*/, uint64_t /*row_key*/) {
  return site(stack);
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
  const uint32_t location = site_location(stack);
  const uint32_t own_line = location_facts(location).own_line;
  const Location& place = symbols_.locations[location];
  return frame(place, place.lines[own_line == kAllWrappers ? 0 : own_line]);
}

template <class Visit>
void SiteFinder::for_each_location(uint32_t stack, const Visit& visit) {
  if (stack == 0) return;
  const uint32_t site = site_location(stack);
  const uint32_t own_line = location_facts(site).own_line;
  bool before_site = own_line != kAllWrappers;
  for (uint32_t node = stack; node != 0; node = profile_.stacks[node].caller) {
    const uint32_t location = profile_.stacks[node].location;
    const bool is_site = before_site && location == site && !is_inside_wrapper(node);
    visit(location, is_site ? own_line : before_site ? kAllWrappers : 0);
    before_site = before_site && !is_site;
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
  if (table.empty()) table_entries_.assign(2 * locations_.size(), {});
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
