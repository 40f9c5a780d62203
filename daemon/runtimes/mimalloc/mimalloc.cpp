// mimalloc, with its first-class heaps.
#include <algorithm>
#include <cstring>

#include "daemon/runtimes/constants.h"
#include "daemon/runtimes/entry_points.h"

namespace allocprof::runtimes {
namespace {

constexpr ap_probe kMiAligned{.role = AP_ROLE_ALLOCATE, .size_argument = 1, .alignment_argument = 2};
constexpr ap_probe kMiCallocAligned{
    .role = AP_ROLE_ALLOCATE, .size_argument = 2, .count_argument = 1, .alignment_argument = 3};
constexpr ap_probe kMiReallocAligned{
    .role = AP_ROLE_RESIZE, .size_argument = 2, .address_argument = 1, .alignment_argument = 3};
constexpr ap_probe kMiReallocArray{
    .role = AP_ROLE_RESIZE, .size_argument = 3, .count_argument = 2, .address_argument = 1};
constexpr ap_probe kMiReallocArrayAligned{.role = AP_ROLE_RESIZE,
                                          .size_argument = 3,
                                          .count_argument = 2,
                                          .address_argument = 1,
                                          .alignment_argument = 4};

constexpr ap_probe kMiWords{.role = AP_ROLE_ALLOCATE, .count_argument = 1, .fixed_size = sizeof(uint64_t)};

constexpr ap_probe throwing(ap_probe signature) {
  signature.flags |= AP_RETURNS_PROBED;
  return signature;
}

constexpr ap_probe kMiString{.role = AP_ROLE_ALLOCATE, .flags = AP_RETURNS_STRING};

// The mi_heap_ or mi_theap_ form of a function takes a heap before its other arguments.
constexpr ap_probe on_heap(ap_probe signature) {
  for (uint8_t* argument : {&signature.size_argument, &signature.count_argument, &signature.address_argument,
                            &signature.alignment_argument})
    *argument += *argument != 0 ? 1 : 0;
  return signature;
}

constexpr EntryPoint kMimallocEntries[] = {
    {"mi_malloc", kLeafMalloc},
    {"mi_malloc_small", kLikeMalloc},
    {"mi_zalloc", kLikeMalloc},
    {"mi_zalloc_small", kLikeMalloc},
    {"mi_calloc", kLikeCalloc},
    {"mi_mallocn", kLikeCalloc},
    {"mi_malloc_aligned", kMiAligned},
    {"mi_malloc_aligned_at", kMiAligned},
    {"mi_zalloc_aligned", kMiAligned},
    {"mi_zalloc_aligned_at", kMiAligned},
    {"mi_calloc_aligned", kMiCallocAligned},
    {"mi_calloc_aligned_at", kMiCallocAligned},
    {"mi_memalign", kLikeMemalign},
    {"mi_aligned_alloc", kLikeMemalign},
    {"mi_posix_memalign", kLikePosixMemalign},
    {"mi_valloc", kLikeValloc},
    {"mi_pvalloc", kLikePvalloc},
    {"mi_realloc", kLikeRealloc},
    {"mi_reallocf", kLikeRealloc},
    {"mi_rezalloc", kLikeRealloc},
    {"mi_realloc_aligned", kMiReallocAligned},
    {"mi_realloc_aligned_at", kMiReallocAligned},
    {"mi_rezalloc_aligned", kMiReallocAligned},
    {"mi_rezalloc_aligned_at", kMiReallocAligned},
    {"mi_reallocn", kMiReallocArray},
    {"mi_reallocarray", kMiReallocArray},
    {"mi_recalloc", kMiReallocArray},
    {"mi_recalloc_aligned", kMiReallocArrayAligned},
    {"mi_recalloc_aligned_at", kMiReallocArrayAligned},
    {"mi_aligned_recalloc", kMiReallocArrayAligned},
    {"mi_aligned_offset_recalloc", kMiReallocArrayAligned},
    {"mi_umalloc", kLikeMalloc},
    {"mi_umalloc_small", kLikeMalloc},
    {"mi_uzalloc_small", kLikeMalloc},
    {"mi_ucalloc", kLikeCalloc},
    {"mi_umalloc_aligned", kMiAligned},
    {"mi_uzalloc_aligned", kMiAligned},
    {"mi_urealloc", kLikeRealloc},
    {"mi_new", kLikeNew},
    {"mi_new_nothrow", kLikeNew},
    {"mi_new_aligned", kLikeAlignedNew},
    {"mi_new_aligned_nothrow", kLikeAlignedNew},
    {"mi_new_n", throwing(kLikeCalloc)},
    {"mi_new_realloc", throwing(kLikeRealloc)},
    {"mi_new_reallocn", throwing(kMiReallocArray)},
    {"mi_heap_malloc", on_heap(kLikeMalloc)},
    {"mi_heap_malloc_small", on_heap(kLikeMalloc)},
    {"mi_heap_zalloc", on_heap(kLikeMalloc)},
    {"mi_heap_zalloc_small", on_heap(kLikeMalloc)},
    {"mi_heap_calloc", on_heap(kLikeCalloc)},
    {"mi_heap_mallocn", on_heap(kLikeCalloc)},
    {"mi_heap_malloc_aligned", on_heap(kMiAligned)},
    {"mi_heap_malloc_aligned_at", on_heap(kMiAligned)},
    {"mi_heap_zalloc_aligned", on_heap(kMiAligned)},
    {"mi_heap_zalloc_aligned_at", on_heap(kMiAligned)},
    {"mi_heap_calloc_aligned", on_heap(kMiCallocAligned)},
    {"mi_heap_calloc_aligned_at", on_heap(kMiCallocAligned)},
    {"mi_heap_realloc", on_heap(kLikeRealloc)},
    {"mi_heap_reallocf", on_heap(kLikeRealloc)},
    {"mi_heap_rezalloc", on_heap(kLikeRealloc)},
    {"mi_heap_reallocn", on_heap(kMiReallocArray)},
    {"mi_heap_recalloc", on_heap(kMiReallocArray)},
    {"mi_heap_realloc_aligned", on_heap(kMiReallocAligned)},
    {"mi_heap_realloc_aligned_at", on_heap(kMiReallocAligned)},
    {"mi_heap_rezalloc_aligned", on_heap(kMiReallocAligned)},
    {"mi_heap_rezalloc_aligned_at", on_heap(kMiReallocAligned)},
    {"mi_heap_recalloc_aligned", on_heap(kMiReallocArrayAligned)},
    {"mi_heap_recalloc_aligned_at", on_heap(kMiReallocArrayAligned)},
    {"mi_heap_alloc_new", on_heap(kLikeNew)},
    {"mi_heap_alloc_new_n", on_heap(throwing(kLikeCalloc))},
    {"mi_theap_malloc", on_heap(kLikeMalloc)},
    {"mi_theap_malloc_small", on_heap(kLikeMalloc)},
    {"mi_theap_zalloc", on_heap(kLikeMalloc)},
    {"mi_theap_zalloc_small", on_heap(kLikeMalloc)},
    {"mi_theap_calloc", on_heap(kLikeCalloc)},
    {"mi_theap_malloc_aligned", on_heap(kMiAligned)},
    {"mi_theap_zalloc_aligned", on_heap(kMiAligned)},
    {"mi_theap_realloc", on_heap(kLikeRealloc)},
    {"mi_theap_rezalloc", on_heap(kLikeRealloc)},
    {"mi_theap_alloc_new", on_heap(kLikeNew)},
    {"mi_theap_alloc_new_nothrow", on_heap(kLikeNew)},
    {"mi_theap_alloc_new_n", on_heap(throwing(kLikeCalloc))},
    // The shared library hides these, so only a program that has mimalloc linked in calls them.
    {"mi_wmalloc_small", kMiWords},
    {"mi_wzalloc_small", kMiWords},
    {"mi_theap_wmalloc_small", on_heap(kMiWords)},
    {"mi_theap_wzalloc_small", on_heap(kMiWords)},
    {"mi_strdup", kMiString},
    {"mi_mbsdup", kMiString},
    {"mi_strndup", kMiString},
    {"mi_heap_strdup", kMiString},
    {"mi_heap_strndup", kMiString},
    {"mi_heap_destroy", {.role = AP_ROLE_RELEASE_HEAP}},
    {"mi_subproc_destroy", {.role = AP_ROLE_RELEASE_HEAP}},
    {"mi_free", kLikeFree},
    {"mi_cfree", kLikeFree},
    {"mi_ufree", kLikeFree},
    {"mi_free_small", kLikeFree},
    {"mi_free_small_nonnull", kLikeFree},
    {"mi_free_small_local", kLikeFree},
    {"mi_free_small_local_nonnull", kLikeFree},
    {"mi_free_size", kLikeFree},
    {"mi_free_aligned", kLikeFree},
    {"mi_free_size_aligned", kLikeFree},
};

// Where mimalloc replaces malloc, a build may compile these as copies and not as aliases or jumps.
constexpr EntryPoint kMimallocOverrides[] = {
    {"malloc", kLikeMalloc},
    {"calloc", kLikeCalloc},
    {"realloc", kLikeRealloc},
    {"free", kLikeFree},
    {"strdup", kMiString},
    {"strndup", kMiString},
    {"memalign", kLikeMemalign},
    {"aligned_alloc", kLikeMemalign},
    {"posix_memalign", kLikePosixMemalign},
    {"valloc", kLikeValloc},
    {"pvalloc", kLikePvalloc},
    {"reallocf", kLikeRealloc},
    {"reallocarray", kMiReallocArray},
    {"cfree", kLikeFree},
    {"vfree", kLikeFree},
    {"free_sized", kLikeFree},
    {"free_aligned_sized", kLikeFree},
    {"_aligned_malloc", kLikeMemalign},
    {"__libc_malloc", kLikeMalloc},
    {"__libc_calloc", kLikeCalloc},
    {"__libc_realloc", kLikeRealloc},
    {"__libc_free", kLikeFree},
    {"__libc_cfree", kLikeFree},
    {"__libc_memalign", kLikeMemalign},
    {"__libc_valloc", kLikeValloc},
    {"__libc_pvalloc", kLikePvalloc},
    {"__posix_memalign", kLikePosixMemalign},
};

constexpr std::string_view kOtherMimallocFunctions[] = {
    // These get their blocks from a function that is probed.
    "reallocarr", "mi_wcsdup", "mi_dupenv_s", "mi_wdupenv_s",
    // These make or set up something other than a block.
    "mi_heap_new", "mi_heap_new_ex", "mi_heap_new_in_arena", "mi_heap_new_qsbr", "mi_heap_try_new",
    "mi_subproc_new", "mi_pprof_profiler_new", "mi_register_deferred_free"};

constexpr uint64_t kMimallocKiB = 1024, kMimallocMiB = kMimallocKiB * kMimallocKiB;

uint64_t mimalloc_2_class(uint64_t size) {
  if (size <= 128 * kMimallocKiB) return quarter_class(size, 16);
  if (size <= 512 * kMimallocKiB) return round_up(size, 64 * kMimallocKiB);
  return round_up(size, size < 8 * kMimallocMiB    ? 512 * kMimallocKiB
                        : size < 32 * kMimallocMiB ? kMimallocMiB
                                                   : 4 * kMimallocMiB);
}

// A block beyond the largest class has a mapping of its own, whose steps widen as it grows.
template <uint64_t kLargestClass>
uint64_t mimalloc_3_class(uint64_t size) {
  if (size <= kLargestClass) return quarter_class(size, 16);
  if (size < 2 * kMimallocMiB) return round_up(size, 64 * kMimallocKiB);
  return round_up(size, size < 8 * kMimallocMiB    ? 256 * kMimallocKiB
                        : size < 32 * kMimallocMiB ? kMimallocMiB
                                                   : 4 * kMimallocMiB);
}

// Up to `kLargestAligned`, a block whose size is a multiple of its alignment has that alignment anyway.
template <uint64_t (*kClassOf)(uint64_t), uint64_t kLargestAligned>
RealSize mimalloc_real_size(const GivenBlock& block) {
  if (block.kept_its_place()) return {block.old_real_size};
  const bool may_have_stayed =
      block.has_unknown_past() && (block.old_address == 0 || block.old_address == block.address);
  if (block.alignment <= std::clamp<uint64_t>(block.size, 8, 16) ||
      (block.size % block.alignment == 0 && block.size <= kLargestAligned))
    return {kClassOf(block.size), may_have_stayed};
  // It lies at an unknown place in a larger block; this takes the middle.
  return {kClassOf(block.size + block.alignment - 1) - block.alignment / 2, true};
}

// mi_version returns a constant: 209 for 2.0.9, but 30600 for 3.6.0. This gives 0 if it is absent.
uint32_t mimalloc_version(const MallocSymbols& symbols) {
  constexpr uint8_t kMoveToEax = 0xb8;
  const binary::Symbol* function = symbols.find("mi_version");
  if (function == nullptr) return 0;
  const auto code = symbols.file().read(function->address, 16).value_or(std::vector<uint8_t>());
  const auto move = std::ranges::find(code, kMoveToEax);
  uint32_t version = 0;
  if (code.end() - move > ptrdiff_t{sizeof version}) std::memcpy(&version, &move[1], sizeof version);
  return version;
}

SizeRule mimalloc_size_rule(const MallocSymbols& symbols) {
  constexpr SizeRule kOf2 = mimalloc_real_size<mimalloc_2_class, 128 * kMimallocKiB>;
  constexpr SizeRule kOf30 = mimalloc_real_size<mimalloc_3_class<kMimallocMiB>, 0>;
  constexpr SizeRule kOf36 = mimalloc_real_size<mimalloc_3_class<512 * kMimallocKiB>, 0>;
  const uint32_t version = mimalloc_version(symbols);
  // The secure and debugging builds, which alone have this message, pad their blocks.
  if (find_constants(symbols.file(), {"buffer overflow in heap block"}).empty()) {
    if (version == 209) return kOf2;
    if (version == 301) return kOf30;
    if (version == 30600) return kOf36;
  }
  const uint32_t major = version / (version < 1000 ? 100 : 10000);
  return major == 1 || major == 2 ? unchecked<kOf2> : unchecked<kOf36>;
}

void recognise_mimalloc(const MallocSymbols& symbols, Findings& findings) {
  if (!symbols.has("mi_free") || !(symbols.has("mi_malloc_aligned") || symbols.has("_mi_malloc_generic")))
    return;
  if (symbols.is_cpython() && !symbols.find("mi_free")->is_exported) return;
  AllocatorBuilder builder(symbols.file(), "mimalloc", mimalloc_size_rule(symbols));
  builder.add(symbols, kMimallocEntries);
  const bool has_other_malloc = symbols.has("_int_malloc") || symbols.has("__libc_malloc_impl");
  if (findings.allocators.empty() && !has_other_malloc) builder.add(symbols, kMimallocOverrides);
  builder.add_cpp_operators(symbols);
  builder.note_unknown(symbols, "libmimalloc", "mi_", kOtherMimallocFunctions, findings);
  builder.check_leaves();
  std::move(builder).finish(findings);
}

}  // namespace

Runtime mimalloc_runtime() {
  return {.recognise_malloc = recognise_mimalloc,
          .traits = {.wrapper_prefixes = {"mi_heap_", "mi_theap_"},
                     .malloc_prefixes = {"mi_"},
                     .libraries = {"libmimalloc"},
                     .malloc_functions = {"mi_", "_mi_"}}};
}

}  // namespace allocprof::runtimes
