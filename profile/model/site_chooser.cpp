#include "profile/model/site_chooser.h"

#include <algorithm>

#include "profile/model/wrappers.h"

namespace allocprof::profile {
namespace {

// A decorator's frame lies between the user's line and the function that the line names.
bool is_decorator(std::string_view name) {
  return name.find("<locals>") != std::string_view::npos || name == "wrapper" || name == "inner";
}

// Gives "json." for "/usr/lib/python3.11/json/decoder.py", since "loads" alone could be anyone's.
std::string package_prefix(std::string_view file, const RuntimeTraits& traits) {
  for (const auto* parts : {&traits.package_sources, &traits.standard_sources}) {
    for (const std::string& part : *parts) {
      const size_t found = part.starts_with('/') ? file.find(part) : std::string_view::npos;
      const size_t slash = found == std::string_view::npos ? found : file.find('/', found + part.size() - 1);
      if (slash == std::string_view::npos) continue;
      file.remove_prefix(slash + 1);
      return std::string(file.substr(0, file.find_first_of("/."))) + ".";
    }
  }
  return {};
}

}  // namespace

SiteChooser::SiteChooser(const Profile& profile, const wire::Selection& selection)
    : profile_(profile),
      ranks_(*profile.symbols, selection),
      evidence_(profile, ranks_),
      found_wrappers_(profile.symbols->functions.size()) {}

ChosenFrame SiteChooser::site(uint32_t stack) {
  const ChosenFrame interpreted = ranks_.has_interpreted_frames() ? interpreted_site(stack) : ChosenFrame{};
  return interpreted.rank > FrameRank::kOwn ? interpreted : native_site(stack);
}

ChosenFrame SiteChooser::interpreted_site(uint32_t stack) {
  ChosenFrame best;
  for (uint32_t node = stack; node != 0 && best.rank != FrameRank::kOwnScript;
       node = profile_.stacks[node].caller) {
    if (const auto& frame = rank_of(node); frame.rank > best.rank) best = {node, frame.line, frame.rank};
  }
  return best;
}

void SiteChooser::note_wrappers(uint32_t node, size_t lines) {
  const Location& location = profile_.symbols->locations[profile_.stacks[node].location];
  for (size_t line = 0; line < std::min(lines, location.lines.size()); ++line) {
    const FrameRank rank = ranks_.of_line(location, line);
    if (lines == SIZE_MAX ? rank != FrameRank::kWrapper : rank == FrameRank::kLikelyWrapper)
      found_wrappers_[location.lines[line].function] = true;
  }
}

ChosenFrame SiteChooser::native_site(uint32_t stack) {
  ChosenFrame best{stack};
  WrapperEvidence::Trail trail;
  for (uint32_t node = stack; node != 0; node = profile_.stacks[node].caller) {
    const FrameRanks::OfLocation& frame = rank_of(node);
    if (frame.rank > best.rank) {
      const bool is_wrapper = frame.rank > FrameRank::kLikelyWrapper && evidence_.is_wrapper(node, trail);
      if (is_wrapper || frame.line > 0) note_wrappers(node, is_wrapper ? SIZE_MAX : frame.line);
      // A library's function says more than an offset in the program that called it.
      if (!is_wrapper && frame.is_unnamed && best.rank >= FrameRank::kHeader &&
          !rank_of(best.node).is_unnamed)
        break;
      const FrameRank rank = is_wrapper ? FrameRank::kLikelyWrapper : frame.rank;
      if (rank > best.rank) best = {node, frame.line, rank};
      if (best.rank >= ranks_.highest_native()) break;
    }
    trail = evidence_.past(node, trail);
  }
  return best;
}

std::optional<ChosenFrame> SiteChooser::named_caller(const ChosenFrame& site) {
  if (!rank_of(site.node).is_unnamed) return std::nullopt;
  for (uint32_t node = profile_.stacks[site.node].caller; node != 0; node = profile_.stacks[node].caller) {
    const FrameRanks::OfLocation& frame = rank_of(node);
    if (frame.rank != FrameRank::kWrapper && !frame.is_unnamed)
      return ChosenFrame{node, frame.line, frame.rank};
  }
  return std::nullopt;
}

std::string SiteChooser::library_function(uint32_t stack, const ChosenFrame& site) {
  const Symbols& symbols = *profile_.symbols;
  const bool is_interpreted = site.rank > FrameRank::kOwn;
  const FrameRank lowest = is_interpreted ? FrameRank::kStandardLibrary : FrameRank::kHeader;
  const Function* outermost = nullptr;
  for (uint32_t node = stack;; node = profile_.stacks[node].caller) {
    const Location& location = symbols.locations[profile_.stacks[node].location];
    for (size_t line = 0; line < (node == site.node ? site.line : location.lines.size()); ++line) {
      const Function& function = symbols.functions[location.lines[line].function];
      const FrameRank rank = ranks_.of_line(location, line);
      if (rank >= lowest && rank < site.rank && !is_unnamed(function.name) &&
          !(outermost && is_decorator(function.name)))
        outermost = &function;
    }
    if (node == site.node) break;
  }
  // The line is then an import, which names the library itself.
  if (!outermost || outermost->name == "<module>") return {};
  return (is_interpreted ? package_prefix(outermost->file, traits_of(symbols)) : "") + outermost->name;
}

}  // namespace allocprof::profile
