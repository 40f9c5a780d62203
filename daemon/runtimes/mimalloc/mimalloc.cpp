// mimalloc, with its first-class heaps.
#include <algorithm>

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

constexpr ap_probe throwing(ap_probe signature) {
  signature.flags |= AP_RETURNS_PROBED;
  return signature;
}

constexpr ap_probe kMiString{.role = AP_ROLE_ALLOCATE, .flags = AP_RETURNS_STRING};

// The mi_heap_ form of a function takes a heap before its other arguments.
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
    {"mi_strdup", kMiString},
    {"mi_strndup", kMiString},
    {"mi_heap_strdup", kMiString},
    {"mi_heap_strndup", kMiString},
    {"mi_heap_destroy", {.role = AP_ROLE_RELEASE_HEAP}},
    {"mi_free", kLikeFree},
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
};

uint64_t mimalloc_class(uint64_t size) {
  constexpr uint64_t kKiB = 1024, kMiB = kKiB * kKiB;
  if (size <= 128 * kKiB) return quarter_class(size, 16);
  if (size <= 512 * kKiB) return round_up(size, 64 * kKiB);
  return round_up(size, size < 8 * kMiB ? 512 * kKiB : size < 32 * kMiB ? kMiB : 4 * kMiB);
}

RealSize mimalloc_real_size(const GivenBlock& block) {
  constexpr uint64_t kLargestWithNaturalAlignment = 128 << 10;
  if (block.kept_its_place()) return {block.old_real_size};
  const bool may_have_stayed =
      block.has_unknown_past() && (block.old_address == 0 || block.old_address == block.address);
  if (block.alignment <= 16 ||
      (block.size % block.alignment == 0 && block.size <= kLargestWithNaturalAlignment))
    return {mimalloc_class(block.size), may_have_stayed};
  // It lies at an unknown place in a larger block; this takes the middle.
  return {mimalloc_class(block.size + block.alignment - 1) - block.alignment / 2, true};
}

void recognise_mimalloc(const MallocSymbols& symbols, Findings& findings) {
  if (!symbols.has("mi_free") || !(symbols.has("mi_malloc_aligned") || symbols.has("_mi_malloc_generic")))
    return;
  AllocatorBuilder builder(symbols.file(), "mimalloc", mimalloc_real_size);
  builder.add(symbols, kMimallocEntries);
  const bool has_other_malloc = symbols.has("_int_malloc") || symbols.has("__libc_malloc_impl");
  if (findings.allocators.empty() && !has_other_malloc) builder.add(symbols, kMimallocOverrides);
  builder.add_cpp_operators(symbols);
  builder.check_leaves();
  std::move(builder).finish(findings);
}

}  // namespace

Runtime mimalloc_runtime() {
  return {.recognise_malloc = recognise_mimalloc,
          .traits = {.wrapper_prefixes = {"mi_heap_"},
                     .malloc_prefixes = {"mi_"},
                     .libraries = {"libmimalloc"},
                     .malloc_functions = {"mi_", "_mi_"}}};
}

}  // namespace allocprof::runtimes
