// glibc's malloc, in libc.so.6 or linked into a program that has kept its symbols.
#include "daemon/runtimes/entry_points.h"

namespace allocprof::runtimes {
namespace {

// reallocarray needs no probe of its own: it checks its product and jumps to realloc.
constexpr EntryPoint kGlibcEntries[] = {
    {"__libc_malloc", kLeafMalloc},         {"__libc_calloc", kLeafCalloc},
    {"__libc_realloc", kLikeRealloc},       {"__libc_free", kLikeFree},
    {"__libc_memalign", kLikeMemalign},     {"aligned_alloc", kLikeMemalign},
    {"posix_memalign", kLikePosixMemalign}, {"__libc_valloc", kLikeValloc},
    {"__libc_pvalloc", kLikePvalloc},
};

// The chunk's size precedes the block. A chunk in a heap also has the use of the next one's first word.
RealSize glibc_real_size(const GivenBlock& block) {
  constexpr uint64_t kFlags = 7, kIsMapped = 2, kLargestExcess = uint64_t{1} << 30;
  const uint64_t usable = (block.word_before & ~kFlags) - ((block.word_before & kIsMapped) != 0 ? 16 : 8);
  const bool is_sound = usable >= block.size && usable - block.size < kLargestExcess;
  return {is_sound ? usable : block.size, !is_sound};
}

void recognise_glibc(const MallocSymbols& symbols, Findings& findings) {
  // Other allocators define __libc_malloc too, to take its calls over; none defines these as well.
  if (!symbols.has("__libc_malloc") || !(symbols.has("__default_morecore") || symbols.has("_int_malloc")))
    return;
  AllocatorBuilder builder(symbols.file(), "glibc", glibc_real_size);
  builder.add(symbols, kGlibcEntries);
  std::move(builder).finish(findings);
}

}  // namespace

Runtime glibc_runtime() { return {.recognise_malloc = recognise_glibc}; }

}  // namespace allocprof::runtimes
