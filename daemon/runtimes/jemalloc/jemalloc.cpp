// jemalloc, under any prefix that its build gave to its functions.
#include <algorithm>

#include "daemon/runtimes/constants.h"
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

constexpr std::string_view kOtherJemallocFunctions[] = {"sallocx", "malloc_stats_print"};

// 5.3.0 made small blocks able to start at a page. 5.3.1 made large blocks whole pages, with no classes.
enum class JemallocVersion { k521, k530, k531 };

template <uint64_t kQuantum, JemallocVersion kVersion>
RealSize jemalloc_real_size(const GivenBlock& block) {
  constexpr uint64_t kPage = 4096, kSmallestLarge = 4 * kPage;
  const uint64_t alignment = std::max<uint64_t>(block.alignment, 1);
  if (alignment <= (kVersion == JemallocVersion::k521 ? kPage / 2 : kPage)) {
    const uint64_t small = quarter_class(round_up(std::max<uint64_t>(block.size, 1), alignment), kQuantum);
    if (small < kSmallestLarge) return {small};
  }
  const uint64_t large = std::max(block.size, kSmallestLarge);
  return {kVersion == JemallocVersion::k531 ? round_up(large, kPage) : quarter_class(large, kQuantum)};
}

template <uint64_t kQuantum>
SizeRule jemalloc_rule_of(const binary::ElfFile& file, bool is_quantum_known) {
  using enum JemallocVersion;
  const std::string new_option = "disable_large_size_classes";
  const auto found = find_constants(file, {new_option, "5.2.1-0-g", "5.3.0-0-g", "5.3.1-0-g"});
  if (is_quantum_known && found.contains("5.2.1-0-g")) return jemalloc_real_size<kQuantum, k521>;
  if (is_quantum_known && found.contains("5.3.0-0-g")) return jemalloc_real_size<kQuantum, k530>;
  if (is_quantum_known && found.contains("5.3.1-0-g")) return jemalloc_real_size<kQuantum, k531>;
  return found.contains(new_option) ? unchecked<jemalloc_real_size<kQuantum, k531>>
                                    : unchecked<jemalloc_real_size<kQuantum, k530>>;
}

// A build for 8-byte alignment, as Redis bundles, has three more classes than the usual 232. Only the size of
// their table tells, so a bundled copy that lacks its symbol could be either.
SizeRule jemalloc_size_rule(const MallocSymbols& symbols) {
  const binary::ElfFile& file = symbols.file();
  const auto table = std::ranges::find_if(
      symbols.all(), [](const auto& entry) { return entry.first.ends_with("sz_index2size_tab"); });
  if (table == symbols.all().end())
    return jemalloc_rule_of<16>(file, file.soname().starts_with("libjemalloc"));
  const uint64_t classes = table->second.size / sizeof(uint64_t);
  return classes == 235 ? jemalloc_rule_of<8>(file, true) : jemalloc_rule_of<16>(file, classes == 232);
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
  builder.note_unknown(symbols, "libjemalloc", *prefixes.rbegin(), kOtherJemallocFunctions, findings);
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
