#include "daemon/runtimes/glibc/glibc.h"

#include <algorithm>

#include "daemon/runtimes/entry_points.h"

namespace allocprof::runtimes {
namespace {

// reallocarray needs no probe of its own: it checks its product and jumps to realloc.
constexpr EntryPoint kGlibcEntries[] = {
    {"__libc_malloc", {.size = 1, .is_leaf = true}},
    {"__libc_calloc", {.size = 2, .count = 1, .is_leaf = true}},
    {"__libc_realloc", {.role = Role::kResize, .size = 2, .address = 1}},
    {"__libc_free", {.role = Role::kFree, .address = 1}},
    {"__libc_memalign", {.size = 2}},
    {"aligned_alloc", {.size = 2}},
    {"posix_memalign", {.size = 3, .result = 1}},
    {"__libc_valloc", {.size = 1}},
    {"__libc_pvalloc", {.size = 1, .whole_pages = true}},
};

// The chunk's size precedes the block. A chunk in a heap also has the use of the next one's first word.
uint64_t glibc_real_size(const GivenBlock& block) {
  constexpr uint64_t kFlags = 7, kIsMapped = 2, kLargestExcess = uint64_t{1} << 30;
  const uint64_t usable = (block.word_before & ~kFlags) - ((block.word_before & kIsMapped) != 0 ? 16 : 8);
  return usable >= block.size && usable - block.size < kLargestExcess ? usable : block.size;
}

}  // namespace

void recognise_glibc(const binary::ElfFile& file, Findings& findings) {
  // Other allocators define __libc_malloc too, to take its calls over; none defines these as well.
  const auto symbols =
      file.find_symbols({"__libc_malloc", "__libc_free", "__default_morecore", "_int_malloc"});
  const auto has = [&](std::string_view name) {
    return std::ranges::find(symbols, name, &binary::Symbol::name) != symbols.end();
  };
  if (has("__libc_malloc") && has("__libc_free") && (has("__default_morecore") || has("_int_malloc"))) {
    add_allocator(file, "glibc", kGlibcEntries, glibc_real_size, findings);
  }
}

}  // namespace allocprof::runtimes
