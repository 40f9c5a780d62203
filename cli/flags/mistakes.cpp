#include "cli/flags/mistakes.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "base/text.h"

namespace allocprof::flags {
namespace {

// The fewest letters to add, drop, change or swap with a neighbour, to turn one word into the other.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::vector<size_t>> edits(from.size() + 1, std::vector<size_t>(to.size() + 1));
  for (size_t i = 0; i <= from.size(); ++i) {
    for (size_t j = 0; j <= to.size(); ++j) {
      size_t& best = edits[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      best = std::min({edits[i - 1][j] + 1, edits[i][j - 1] + 1,
                       edits[i - 1][j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
        best = std::min(best, edits[i - 2][j - 2] + 1);
    }
  }
  return edits.back().back();
}

std::string bare_word(std::string_view word) {
  return lowercase(word.substr(std::min(word.find_first_not_of('-'), word.size())));
}

std::optional<std::string> nearest_name(const std::string& typed, const std::vector<std::string>& names) {
  const std::string word = bare_word(typed);
  std::optional<std::string> nearest;
  // With more than about a third of the letters wrong, a suggestion is more likely to mislead than to help.
  size_t least = (word.size() + 2) / 3 + 1;
  for (const std::string& name : names) {
    const std::string bare = bare_word(name);
    // An abbreviation is as near as one slip.
    const bool is_abbreviation = !word.empty() && bare != word && bare.starts_with(word);
    const size_t distance = is_abbreviation ? 1 : edit_distance(word, bare);
    if (distance >= least) continue;
    least = distance;
    nearest = name;
  }
  return nearest;
}

bool has_flag(const Command& command, const std::string& name) {
  return std::ranges::any_of(
      command.flags, [&](const Argument& flag) { return flag.name == name || flag.short_name == name; });
}

std::string explain_unknown_flag(const std::string& flag, const Command& command) {
  if (std::ranges::any_of(command.commands, [&](const Command& below) { return has_flag(below, flag); }))
    return fmt::format("{} belongs to a command; name the command first", flag);
  const auto meant = nearest_name(flag, command.flag_names());
  return fmt::format("there is no flag {}{}", flag, meant ? "; did you mean " + *meant + "?" : "");
}

}  // namespace

std::string explain_unknown_word(const std::string& word, const Command& command) {
  if (word.size() > 1 && word.starts_with('-'))
    return explain_unknown_flag(word.substr(0, word.find('=')), command);
  if (has_flag(command, "--" + word))
    return fmt::format("unexpected argument '{0}'; did you mean --{0}?", word);
  if (command.commands.empty()) return fmt::format("unexpected argument '{}'", word);
  if (const auto meant = nearest_name(word, command.command_names()))
    return fmt::format("'{}' is not a command; did you mean '{}'?", word, *meant);
  return fmt::format("'{}' is not a command; use one of {}", word, fmt::join(command.command_names(), ", "));
}

}  // namespace allocprof::flags
