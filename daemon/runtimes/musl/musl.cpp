// musl's malloc, in its dynamic linker or linked into a program that has kept its symbols.
#include "daemon/runtimes/entry_points.h"

namespace allocprof::runtimes {
namespace {

constexpr EntryPoint kMuslEntries[] = {
    {"malloc", kLeafMalloc}, {"calloc", kLikeCalloc},          {"realloc", kLikeRealloc},
    {"free", kLikeFree},     {"aligned_alloc", kLikeMemalign}, {"posix_memalign", kLikePosixMemalign},
};

// They jump to those above.
constexpr std::string_view kOtherMuslFunctions[] = {"memalign", "valloc", "reallocarray"};

void recognise_musl(const MallocSymbols& symbols, Findings& findings) {
  if (!symbols.has("__dls3") && !symbols.has("__libc_malloc_impl") && !symbols.has("__malloc_donate")) return;
  // A static program may have replaced malloc, and kept musl's for musl's own use.
  const bool is_replaced = !symbols.has("__dls3") && symbols.has("malloc") &&
                           !symbols.find("malloc")->is_weak && symbols.has("__libc_malloc_impl");
  if (is_replaced) return;
  // Its malloc_usable_size gives the requested size.
  AllocatorBuilder builder(symbols.file(), "musl", nullptr);
  builder.add(symbols, kMuslEntries);
  // Some builds have no soname, so the dynamic linker is told by its own function.
  if (symbols.has("__dls3")) builder.note_unknown(symbols, "", "", kOtherMuslFunctions, findings);
  std::move(builder).finish(findings);
}

}  // namespace

Runtime musl_runtime() { return {.recognise_malloc = recognise_musl}; }

}  // namespace allocprof::runtimes
