#include "profile/model/focus.h"

#include <algorithm>

#include "base/text.h"

namespace allocprof::profile {

std::vector<bool> stacks_through(const Profile& profile, std::string_view text) {
  const Symbols& symbols = *profile.symbols;
  const std::string wanted = lowercase(text);
  const auto has = [&](std::string_view name) { return lowercase(name).find(wanted) != std::string::npos; };
  std::vector<bool> modules, functions, locations;
  for (const Mapping& mapping : symbols.mappings) modules.push_back(has(base_name(mapping.path)));
  // A folder is often named after the program, and would then match every frame.
  const bool is_path = wanted.find('/') != std::string::npos;
  for (const Function& function : symbols.functions)
    functions.push_back(has(function.name) ||
                        has(is_path ? std::string_view(function.file) : base_name(function.file)));
  for (const Location& location : symbols.locations) {
    locations.push_back(
        (location.mapping != Location::kNoMapping && modules[location.mapping]) ||
        std::ranges::any_of(location.lines, [&](Line line) -> bool { return functions[line.function]; }));
  }
  std::vector<bool> stacks(profile.stacks.size());
  for (size_t node = 1; node < stacks.size(); ++node) {
    const StackNode& frame = profile.stacks[node];
    stacks[node] = stacks[frame.caller] || locations[frame.location];
  }
  return stacks;
}

}  // namespace allocprof::profile
