#include "daemon/runtimes/entry_points.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "daemon/binary/probe_site.h"

namespace allocprof::runtimes {
namespace {

Result<ProbePoint> probe_point(const binary::ElfFile& file, const binary::Symbol& symbol,
                               const Signature& signature) {
  const bool frees = signature.role == Role::kFree;
  const auto site = binary::choose_probe_site(
      file, symbol,
      {.arguments = std::max({signature.size, signature.count, signature.address, signature.result}),
       .return_probe = !frees,
       .may_miss_null = frees && signature.address == 1});
  if (!site) return fail(site.error());
  const auto offset = file.offset_of_address(site->address);
  if (!offset) return fail("it lies outside the file");
  return ProbePoint{symbol.name, signature, *offset, site->emulated};
}

}  // namespace

void add_allocator(const binary::ElfFile& file, std::string_view name, std::span<const EntryPoint> entries,
                   SizeRule real_size, Findings& findings) {
  std::vector<std::string_view> names;
  for (const EntryPoint& entry : entries) names.push_back(entry.symbol);
  const auto symbols = file.find_symbols(names);

  Allocator allocator{.name = std::string(name), .real_size = real_size};
  std::set<uint64_t> probed;
  for (const EntryPoint& entry : entries) {
    const auto symbol = std::ranges::find(symbols, entry.symbol, &binary::Symbol::name);
    if (symbol == symbols.end() || !symbol->is_function || !probed.insert(symbol->address).second) continue;
    auto point = probe_point(file, *symbol, entry.signature);
    if (!point) {
      findings.gaps.push_back(fmt::format("The {} heap is not covered: {} in {} cannot be probed: {}.", name,
                                          entry.symbol, file.path(), point.error().message));
      return;
    }
    allocator.points.push_back(std::move(*point));
  }
  if (!allocator.points.empty()) findings.allocators.push_back(std::move(allocator));
}

}  // namespace allocprof::runtimes
