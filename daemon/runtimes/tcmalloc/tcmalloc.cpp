// The tcmalloc of gperftools.
#include <algorithm>

#include "daemon/runtimes/constants.h"
#include "daemon/runtimes/entry_points.h"

namespace allocprof::runtimes {
namespace {

// The standard names are aliases of these.
constexpr EntryPoint kTcmallocEntries[] = {
    {"tc_malloc", kLeafMalloc},     {"tc_malloc_skip_new_handler", kLeafMalloc},
    {"tc_calloc", kLeafCalloc},     {"tc_realloc", kLikeRealloc},
    {"tc_free", kLikeFree},         {"tc_cfree", kLikeFree},
    {"tc_free_sized", kLikeFree},   {"tc_free_aligned_sized", kLikeFree},
    {"tc_memalign", kLikeMemalign}, {"tc_posix_memalign", kLikePosixMemalign},
    {"tc_valloc", kLikeValloc},     {"tc_pvalloc", kLikePvalloc},
};

constexpr std::string_view kOtherTcmallocFunctions[] = {"tc_set_new_mode", "tc_query_new_mode"};

// Each begins the names of many functions that only ask or advise.
bool is_tcmalloc_extension(const std::string& name) {
  return name.starts_with("MallocExtension_") || name.starts_with("MallocHook_") ||
         name.starts_with("TCMalloc");
}

constexpr uint64_t kTcmallocPage = 8192;

// Eight steps to each doubling, less the steps that tcmalloc merges with the next; past the last, whole
// pages.
uint64_t tcmalloc_class(uint64_t size) {
  constexpr std::pair<uint64_t, uint64_t> kWideClasses[] = {
      {768, 896},   {896, 1024},    {1536, 1792},   {1792, 2048},   {3328, 4096},   {5120, 6144},
      {6656, 8192}, {10240, 12288}, {13312, 16384}, {16384, 20480}, {20480, 24576}, {26624, 32768}};
  for (const auto& [previous, size_class] : kWideClasses) {
    if (size > previous && size <= size_class) return size_class;
  }
  if (size <= 8) return 8;
  if (size > 32768) return round_up(size, kTcmallocPage);
  return round_up(size, std::max<uint64_t>(std::bit_floor(size - 1) / 8, 16));
}

RealSize tcmalloc_real_size(const GivenBlock& block) {
  const uint64_t size = std::max<uint64_t>(block.size, 1);
  if (block.alignment > kTcmallocPage) return {round_up(size, kTcmallocPage)};
  return {tcmalloc_class(round_up(size, std::max<uint64_t>(block.alignment, 1)))};
}

// Up to 2.16 at least, realloc may keep a block that is too large, and grows one by a quarter or more.
RealSize older_tcmalloc_real_size(const GivenBlock& block) {
  if (block.kept_its_place()) return {block.old_real_size};
  const uint64_t old = block.old_real_size;
  GivenBlock grown = block;
  if (block.size > old) grown.size = std::max(block.size, old + old / 4);
  return {tcmalloc_real_size(grown).bytes, block.has_unknown_past()};
}

// The debugging build, which has the last of these strings, pads its blocks.
SizeRule tcmalloc_size_rule(const binary::ElfFile& file) {
  const std::string newer = "gperftools 2.18", of_debugging = "memory stomping bug";
  const auto found = find_constants(file, {"gperftools 2.10", "gperftools 2.16", newer, of_debugging});
  if (found.empty() || found.contains(of_debugging)) return unchecked<older_tcmalloc_real_size>;
  return found.contains(newer) ? tcmalloc_real_size : older_tcmalloc_real_size;
}

void recognise_tcmalloc(const MallocSymbols& symbols, Findings& findings) {
  if (!symbols.has("tc_malloc") || !symbols.has("tc_free") || !symbols.has("tc_memalign")) return;
  AllocatorBuilder builder(symbols.file(), "tcmalloc", tcmalloc_size_rule(symbols.file()));
  builder.add(symbols, kTcmallocEntries);
  builder.add_cpp_operators(symbols);
  // In a program, tc_ is as likely to begin the name of a function of its own.
  if (symbols.file().soname().starts_with("libtcmalloc"))
    builder.note_unknown(symbols, "libtcmalloc", "tc_", kOtherTcmallocFunctions, findings);
  std::erase_if(findings.unknown_entry_points, is_tcmalloc_extension);
  std::move(builder).finish(findings);
}

}  // namespace

Runtime tcmalloc_runtime() {
  return {.recognise_malloc = recognise_tcmalloc,
          .traits = {
              .malloc_prefixes = {"tc_"}, .libraries = {"libtcmalloc"}, .malloc_functions = {"tcmalloc::"}}};
}

}  // namespace allocprof::runtimes
