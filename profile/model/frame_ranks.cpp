#include "profile/model/frame_ranks.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/text.h"
#include "profile/model/short_names.h"
#include "profile/model/wrappers.h"

namespace allocprof::profile {

FrameRanks::FrameRanks(const Symbols& symbols, const wire::Selection& selection)
    : symbols_(symbols),
      traits_(traits_of(symbols)),
      skipped_(selection.skip().begin(), selection.skip().end()),
      agreed_wrappers_(selection.wrappers().begin(), selection.wrappers().end()),
      functions_(symbols.functions.size()),
      locations_(symbols.locations.size()) {
  modules_.reserve(symbols.mappings.size());
  for (const Mapping& mapping : symbols.mappings) {
    const bool is_all_wrappers = is_system_library(mapping.path, traits_) || is_skipped(mapping.path) ||
                                 is_skipped(base_name(mapping.path));
    modules_.push_back(is_all_wrappers              ? FrameRank::kWrapper
                       : is_installed(mapping.path) ? FrameRank::kInstalled
                                                    : FrameRank::kOwn);
  }
  for (const Location& location : symbols.locations) {
    if (location.mapping != Location::kNoMapping) {
      highest_native_ = std::max(highest_native_, modules_[location.mapping]);
    } else if (const Function& function = symbols.functions[location.lines[0].function];
               !is_wrapper(function, traits_)) {
      highest_native_ = FrameRank::kOwn;
      has_interpreted_frames_ = is_programs_source(function.file, traits_);
      if (has_interpreted_frames_) break;
    }
  }
}

// A name such as "operator new[]" is no glob, so it is also compared as it is.
bool FrameRanks::is_skipped(std::string_view name) const {
  return !name.empty() && std::ranges::any_of(skipped_, [name](const std::string& glob) {
    return glob == name || fnmatch(glob.c_str(), std::string(name).c_str(), 0) == 0;
  });
}

const FrameRanks::OfFunction& FrameRanks::of_function(uint32_t function) {
  OfFunction& facts = functions_[function];
  if (facts.is_known) return facts;
  const Function& names = symbols_.functions[function];
  const auto is_asked_for = [&] {
    const std::string_view qualified = qualified_name(names.name);
    return is_skipped(names.name) || is_skipped(qualified) ||
           is_skipped(without_template_arguments(qualified)) || is_skipped(names.file) ||
           is_skipped(base_name(names.file));
  };
  facts = {.is_known = true, .is_allocator = is_allocator_entry(names.name)};
  if (facts.is_allocator || is_wrapper(names, traits_) || (!skipped_.empty() && is_asked_for())) {
    facts.rank = FrameRank::kWrapper;
  } else if (agreed_wrappers_.contains(names.name)) {
    facts.rank = FrameRank::kLikelyWrapper;
  } else if (is_third_party(names)) {
    facts.rank = FrameRank::kHeader;
  }
  return facts;
}

FrameRank FrameRanks::rank_of_script(const Function& function) const {
  if (has_part(function.file, traits_.package_sources)) return FrameRank::kPackage;
  if (has_part(function.file, traits_.standard_sources)) return FrameRank::kStandardLibrary;
  // Python makes the constructors of named tuples and data classes from text, so they have no line to show.
  if (function.file == "<string>" && (function.name == "<lambda>" || function.name == "__init__"))
    return FrameRank::kWrapper;
  const std::string_view file = function.file, name = base_name(file);
  const bool is_command =
      name.find('.') == std::string_view::npos && file.substr(0, file.size() - name.size()).ends_with("bin/");
  return is_command && function.name == "<module>" ? FrameRank::kLauncher : FrameRank::kOwnScript;
}

FrameRank FrameRanks::of_line(const Location& location, size_t line) {
  const Function& function = symbols_.functions[location.lines[line].function];
  FrameRank rank = of_function(location.lines[line].function).rank;
  if (location.mapping == Location::kNoMapping) {
    // A runtime's decoder names its frames itself, so they are in no module.
    if (rank < FrameRank::kHeader || !is_programs_source(function.file, traits_)) return rank;
    return rank == FrameRank::kHeader ? FrameRank::kPackage : rank_of_script(function);
  }
  const bool is_inlined_call = line + 1 < location.lines.size() && location.flow.has(CallFlow::kIsKnown);
  if (is_inlined_call && function.has_allocator_type) rank = std::min(rank, FrameRank::kLikelyWrapper);
  return std::min(rank, modules_[location.mapping]);
}

const FrameRanks::OfLocation& FrameRanks::rank_location(uint32_t location) {
  const Location& place = symbols_.locations[location];
  OfLocation facts{.is_known = true};
  for (uint32_t line = 0; line < place.lines.size(); ++line) {
    if (of_function(place.lines[line].function).is_allocator) {
      facts = {.is_known = true, .is_allocator = true};
    } else if (const FrameRank rank = of_line(place, line); rank > facts.rank) {
      facts.rank = rank;
      facts.line = line;
    }
  }
  const std::string& name = symbols_.functions[place.lines[facts.line].function].name;
  facts.is_unnamed = is_unnamed(name);
  facts.is_malloc_wrapper = facts.rank == FrameRank::kWrapper &&
                            of_function(place.lines[0].function).rank == FrameRank::kWrapper &&
                            name.find("alloc") != std::string::npos && name.find("::") == std::string::npos;
  return locations_[location] = facts;
}

}  // namespace allocprof::profile
