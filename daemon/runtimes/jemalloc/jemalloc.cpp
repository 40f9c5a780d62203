#include "daemon/runtimes/jemalloc/jemalloc.h"

#include <algorithm>

namespace allocprof::runtimes {
namespace {

constexpr EntryPoint kJemallocEntries[] = {
    {"malloc", kLeafMalloc},
    {"calloc", kLeafCalloc},
    {"realloc", kLikeRealloc},
    {"free", kLikeFree},
    {"free_sized", kLikeFree},
    {"free_aligned_sized", kLikeFree},
    {"memalign", kLikeMemalign},
    {"aligned_alloc", kLikeMemalign},
    {"posix_memalign", kLikePosixMemalign},
    {"valloc", kLikeValloc},
    {"pvalloc", kLikePvalloc},
    {"mallocx", {.size = 1, .is_leaf = true, .alignment = 2, .log_alignment = true}},
    {"rallocx", {.role = Role::kResize, .size = 2, .address = 1, .alignment = 3, .log_alignment = true}},
    {"xallocx", {.role = Role::kResize, .size = 2, .address = 1, .returns_size = true}},
    {"dallocx", kLikeFree},
    {"sdallocx", kLikeFree},
};

template <uint64_t kQuantum>
RealSize jemalloc_real_size(const GivenBlock& block) {
  constexpr uint64_t kPage = 4096, kSmallestLarge = 4 * kPage;
  const uint64_t alignment = std::max<uint64_t>(block.alignment, 1);
  if (alignment <= kPage) {
    const uint64_t small = quarter_class(round_up(std::max<uint64_t>(block.size, 1), alignment), kQuantum);
    if (small < kSmallestLarge) return {small};
  }
  return {quarter_class(std::max(block.size, kSmallestLarge), kQuantum)};
}

// A build for 8-byte alignment, as Redis bundles, has three more classes than the usual 232.
SizeRule jemalloc_size_rule(const MallocSymbols& symbols) {
  const bool is_finer = std::ranges::any_of(symbols.all(), [](const auto& entry) {
    return entry.first.ends_with("sz_index2size_tab") && entry.second.size == 235 * sizeof(uint64_t);
  });
  return is_finer ? jemalloc_real_size<8> : jemalloc_real_size<16>;
}

// The linker may have dropped whatever the program does not call, so either of two marks will do.
std::set<std::string> jemalloc_prefixes(const MallocSymbols& symbols) {
  std::set<std::string> prefixes;
  for (const auto& [name, symbol] : symbols.all()) {
    if (name.ends_with("mallocx") && symbol.is_function) {
      const std::string prefix = name.substr(0, name.rfind("mallocx"));
      if (symbols.has(prefix + "dallocx") || symbols.has(prefix + "sdallocx")) prefixes.insert(prefix);
    } else if (name.ends_with("malloc_conf") && !symbol.is_function && !symbol.is_local) {
      const std::string prefix = name.substr(0, name.rfind("malloc_conf"));
      if (symbols.has(prefix + "malloc") && symbols.has(prefix + "malloc_message")) prefixes.insert(prefix);
    }
  }
  return prefixes;
}

}  // namespace

void recognise_jemalloc(const MallocSymbols& symbols, Findings& findings) {
  const std::set<std::string> prefixes = jemalloc_prefixes(symbols);
  if (prefixes.empty()) return;
  AllocatorBuilder builder(symbols.file(), "jemalloc", jemalloc_size_rule(symbols));
  for (const std::string& prefix : prefixes) builder.add(symbols, kJemallocEntries, prefix);
  builder.add_cpp_operators(symbols);
  std::move(builder).finish(findings);
}

}  // namespace allocprof::runtimes
