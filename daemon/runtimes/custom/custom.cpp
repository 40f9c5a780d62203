#include "daemon/runtimes/custom/custom.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "daemon/binary/demangle.h"
#include "daemon/runtimes/entry_points.h"

namespace allocprof::runtimes {
namespace {

constexpr size_t kMaxSuggestions = 5;
// Comparing takes time in the square of the length, and nobody types a longer name.
constexpr size_t kLongestComparedName = 128;

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t at = 1; at < row.size(); at++)
      diagonal =
          std::exchange(row[at], std::min({row[at] + 1, row[at - 1] + 1, diagonal + (letter != to[at - 1])}));
  }
  return row.back();
}

std::vector<std::string> near_matches(const binary::ElfFile& file, const std::string& missing) {
  const std::string wanted = lowercase(missing);
  const size_t most = std::max<size_t>(2, wanted.size() / 3);
  std::set<std::pair<size_t, std::string>> nearest;
  file.for_each_symbol([&](const binary::Symbol& symbol) {
    if (!symbol.is_function) return;
    const std::string shown = binary::display_name(symbol.name), name = lowercase(shown);
    if (name.size() > kLongestComparedName || wanted.size() > name.size() + most) return;
    const bool contains = name.find(wanted) != std::string::npos;
    if (!contains && name.size() > wanted.size() + most) return;
    const size_t distance = edit_distance(wanted, name);
    if (contains || distance <= most) nearest.emplace(distance, shown);
    if (nearest.size() > kMaxSuggestions) nearest.erase(std::prev(nearest.end()));
  });
  std::vector<std::string> names;
  names.reserve(nearest.size());
  for (const auto& [distance, name] : nearest) names.push_back(name);
  return names;
}

// A name such as Arena::allocate matches by demangling. A static function may be in several source files.
Result<std::vector<binary::Symbol>> find_function(const binary::ElfFile& file, const std::string& name) {
  const std::string last_part = name.substr(name.rfind(':') + 1);
  std::vector<binary::Symbol> found;
  std::set<std::string> spellings;
  std::string copy;
  file.for_each_symbol([&](const binary::Symbol& symbol) {
    if (!symbol.is_function) return;
    if (symbol.name != name) {
      if (!name.ends_with(" new") && !name.ends_with(" delete") &&
          symbol.name.find(last_part) == std::string::npos)
        return;
      if (binary::display_name(symbol.name) != name) return;
      if (const size_t dot = symbol.name.find('.');
          dot != std::string::npos && symbol.name.find('$') == std::string::npos) {
        if (symbol.name.find(".cold") == std::string::npos) copy = symbol.name;
        return;
      }
    }
    const bool is_alias = std::ranges::count(found, symbol.address, &binary::Symbol::address) != 0;
    if (!is_alias) found.push_back(symbol);
    if (!is_alias) spellings.insert(symbol.name);
  });
  if (spellings.size() > 1) {
    return fail(
        fmt::format("{} is overloaded in {}; name one of {}", name, file.path(), fmt::join(spellings, ", ")));
  }
  if (!found.empty()) return found;
  if (!copy.empty()) {
    return fail(
        fmt::format("{} has no function {}, only the compiler's copy {}, whose arguments may differ; name "
                    "that, or mark the function noipa",
                    file.path(), name, copy));
  }
  const auto near = near_matches(file, name);
  return fail(fmt::format("{} has no function {}; {}", file.path(), name,
                          near.empty() ? "it must be neither inlined nor stripped"
                                       : fmt::format("near matches: {}", fmt::join(near, ", "))));
}

}  // namespace

Result<> add_pool(const binary::ElfFile& file, const PoolSpec& spec, Findings& findings) {
  AllocatorBuilder builder(file, spec.name, nullptr);
  for (const PoolFunction& function : spec.functions) {
    if (file.has_section(".go.buildinfo") && function.name.find('.') != std::string::npos)
      return fail(
          fmt::format("{} is Go, whose stacks move; only C functions in it can be probed", function.name));
    const auto symbols = find_function(file, function.name);
    if (!symbols) return fail(symbols.error());
    for (const binary::Symbol& symbol : *symbols) builder.add(symbol, function.signature);
  }
  std::move(builder).finish(findings);
  const auto releases = [](const PoolFunction& function) { return function.signature.address_argument != 0; };
  if (std::ranges::none_of(spec.functions, releases)) {
    findings.gaps.push_back(fmt::format(
        "--probe gives {} no free function, so a block counts as live until its address is given out again.",
        spec.name));
  }
  return {};
}

}  // namespace allocprof::runtimes
