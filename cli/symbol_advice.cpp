#include "cli/symbol_advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "base/files.h"
#include "base/text.h"
#include "profile/model/wrappers.h"

namespace allocprof::cli {
namespace {

// dpkg lists each package's files in NAME.list or NAME:ARCH.list. Together they have tens of megabytes, so
// those whose names begin as the file's does are read first.
std::string package_with(const std::string& path, const std::string& folder) {
  std::error_code error;
  std::string file = std::filesystem::canonical(path, error);
  if (error) file = path;
  std::vector<std::string> lists;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().extension() == ".list") lists.push_back(entry->path().stem());
  }
  const std::string_view name = base_name(file);
  std::ranges::sort(lists, std::greater<>(), [name](const std::string& list) {
    return std::ranges::mismatch(list, name).in1 - list.begin();
  });
  // A package may still list under /lib what is now under /usr/lib.
  const std::string line = "\n" + file + "\n";
  const std::string old_line = file.starts_with("/usr/") ? "\n" + line.substr(5) : line;
  for (const std::string& list : lists) {
    const std::string files = read_file(fmt::format("{}/{}.list", folder, list)).value_or("");
    if (files.find(line) != std::string::npos || files.find(old_line) != std::string::npos)
      return list.substr(0, list.find(':'));
  }
  return {};
}

// Debian makes NAME-dbgsym for every package but a few, which have kept an older name.
std::string debug_package_of(const std::string& package) {
  if (package.empty()) return {};
  if (package == "libc6") return "libc6-dbg";
  if (package.starts_with("python3.") || package.starts_with("libpython3."))
    return package.substr(0, package.find('-')) + "-dbg";
  return package + "-dbgsym";
}

}  // namespace

const std::string& SymbolAdvice::debug_package(const std::string& path) {
  const auto [known, is_new] = debug_packages_.try_emplace(path);
  if (is_new && profile::is_installed(path))
    known->second = printable(debug_package_of(package_with(path, package_lists_)));
  return known->second;
}

void SymbolAdvice::add_to(wire::View& view) {
  constexpr int kMaxListed = 3;  // They are in the order of their rows, so the rest matter least.
  const int count = view.unnamed_modules_size();
  if (count == 0) return;
  std::vector<std::string> names, packages, cures;
  bool has_own = false, has_installed = false;
  for (int at = 0; at < std::min(count, kMaxListed); ++at) {
    const std::string& path = view.unnamed_modules(at);
    names.emplace_back(base_name(path));
    (profile::is_installed(path) ? has_installed : has_own) = true;
    const std::string& package = debug_package(path);
    if (!package.empty() && std::ranges::count(packages, package) == 0) packages.push_back(package);
  }
  if (has_installed) {
    cures.push_back(fmt::format(
        "install {} or set DEBUGINFOD_URLS before profiling",
        packages.empty() ? "the debug package" : fmt::format("{}", fmt::join(packages, " and "))));
  }
  if (has_own) cures.emplace_back("build with -g and do not strip");
  view.mutable_summary()->add_notes(fmt::format(
      "symbols are missing for {}{}: {}, or name a saved profile with 'allocprof symbolize FILE --symbols "
      "PATH -o FILE'",
      fmt::join(names, ", "), count > kMaxListed ? fmt::format(" and {} more", count - kMaxListed) : "",
      fmt::join(cures, ", ")));
}

}  // namespace allocprof::cli
