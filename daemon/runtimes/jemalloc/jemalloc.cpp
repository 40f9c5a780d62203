// jemalloc, under any prefix that its build gave to its functions.
#include <algorithm>

#include "daemon/runtimes/entry_points.h"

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
    {"mallocx",
     {.role = AP_ROLE_ALLOCATE,
      .flags = AP_LEAF | AP_LOG_ALIGNMENT,
      .size_argument = 1,
      .alignment_argument = 2}},
    {"rallocx",
     {.role = AP_ROLE_RESIZE,
      .flags = AP_LOG_ALIGNMENT,
      .size_argument = 2,
      .address_argument = 1,
      .alignment_argument = 3}},
    {"xallocx",
     {.role = AP_ROLE_RESIZE, .flags = AP_RETURNS_SIZE, .size_argument = 2, .address_argument = 1}},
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

void recognise_jemalloc(const MallocSymbols& symbols, Findings& findings) {
  const std::set<std::string> prefixes = jemalloc_prefixes(symbols);
  if (prefixes.empty()) return;
  AllocatorBuilder builder(symbols.file(), "jemalloc", jemalloc_size_rule(symbols));
  for (const std::string& prefix : prefixes) builder.add(symbols, kJemallocEntries, prefix);
  builder.add_cpp_operators(symbols);
  std::move(builder).finish(findings);
}

}  // namespace

Runtime jemalloc_runtime() {
  return {.recognise_malloc = recognise_jemalloc,
          .traits = {.malloc_prefixes = {"je_", "_rjem_"},
                     .libraries = {"libjemalloc"},
                     .malloc_functions = {"je_", "_rjem_"}}};
}

}  // namespace allocprof::runtimes
