// glibc's malloc, in libc.so.6 or linked into a program that has kept its symbols.
#include "daemon/runtimes/entry_points.h"

namespace allocprof::runtimes {
namespace {

constexpr EntryPoint kGlibcEntries[] = {
    {"__libc_malloc", kLeafMalloc},         {"__libc_calloc", kLeafCalloc},
    {"__libc_realloc", kLikeRealloc},       {"__libc_free", kLikeFree},
    {"__libc_memalign", kLikeMemalign},     {"aligned_alloc", kLikeMemalign},
    {"posix_memalign", kLikePosixMemalign}, {"__libc_valloc", kLikeValloc},
    {"__libc_pvalloc", kLikePvalloc},
};

// The first three need no probe, since they jump to whichever realloc or free the program uses.
constexpr std::string_view kOtherGlibcFunctions[] = {"reallocarray", "free_sized",       "free_aligned_sized",
                                                     "memalignment", "malloc_get_state", "malloc_set_state"};

// The chunk's size precedes the block. A chunk in a heap also has the use of the next one's first word. From
// 2.43 a mapped chunk ends just short of its mapping, and has the use of that word too.
RealSize glibc_real_size(const GivenBlock& block) {
  constexpr uint64_t kFlags = 7, kIsMapped = 2, kHeader = 16, kPage = 4096,
                     kLargestExcess = uint64_t{1} << 30;
  const uint64_t chunk = block.word_before & ~kFlags;
  const bool ends_its_mapping =
      (block.word_before & kIsMapped) != 0 && (block.address - kHeader + chunk) % kPage == 0;
  const uint64_t usable = chunk - (ends_its_mapping ? kHeader : kHeader / 2);
  const bool is_sound = usable >= block.size && usable - block.size < kLargestExcess;
  return {is_sound ? usable : block.size, !is_sound};
}

void recognise_glibc(const MallocSymbols& symbols, Findings& findings) {
  // Other allocators define __libc_malloc too, to take its calls over; none defines these as well.
  if (!symbols.has("__libc_malloc") || !(symbols.has("__default_morecore") || symbols.has("_int_malloc")))
    return;
  AllocatorBuilder builder(symbols.file(), "glibc", glibc_real_size);
  builder.add(symbols, kGlibcEntries);
  builder.note_unknown(symbols, "libc.so", "", kOtherGlibcFunctions, findings);
  std::move(builder).finish(findings);
}

}  // namespace

Runtime glibc_runtime() { return {.recognise_malloc = recognise_glibc}; }

}  // namespace allocprof::runtimes
