// The tcmalloc of gperftools.
#include <algorithm>

#include "daemon/runtimes/entry_points.h"

namespace allocprof::runtimes {
namespace {

// The standard names are aliases of these.
constexpr EntryPoint kTcmallocEntries[] = {
    {"tc_malloc", kLeafMalloc},
    {"tc_malloc_skip_new_handler", kLeafMalloc},
    {"tc_calloc", kLeafCalloc},
    {"tc_realloc", kLikeRealloc},
    {"tc_free", kLikeFree},
    {"tc_cfree", kLikeFree},
    {"tc_free_sized", kLikeFree},
    {"tc_memalign", kLikeMemalign},
    {"tc_posix_memalign", kLikePosixMemalign},
    {"tc_valloc", kLikeValloc},
    {"tc_pvalloc", kLikePvalloc},
};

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
  if (block.kept_its_place()) return {block.old_real_size};
  // realloc grows a block by at least a quarter.
  const uint64_t old = block.old_real_size;
  const uint64_t size = std::max<uint64_t>({block.size, 1, block.size > old ? old + old / 4 : 0});
  if (block.alignment > kTcmallocPage) return {round_up(size, kTcmallocPage)};
  return {tcmalloc_class(round_up(size, std::max<uint64_t>(block.alignment, 1))), block.has_unknown_past()};
}

void recognise_tcmalloc(const MallocSymbols& symbols, Findings& findings) {
  if (!symbols.has("tc_malloc") || !symbols.has("tc_free") || !symbols.has("tc_memalign")) return;
  AllocatorBuilder builder(symbols.file(), "tcmalloc", tcmalloc_real_size);
  builder.add(symbols, kTcmallocEntries);
  builder.add_cpp_operators(symbols);
  std::move(builder).finish(findings);
}

}  // namespace

Runtime tcmalloc_runtime() {
  return {.recognise_malloc = recognise_tcmalloc,
          .traits = {
              .malloc_prefixes = {"tc_"}, .libraries = {"libtcmalloc"}, .malloc_functions = {"tcmalloc::"}}};
}

}  // namespace allocprof::runtimes
