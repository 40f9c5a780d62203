// The functions that the gate can stand in front of, as a table made from entry_points.def. It holds no
// pointers, because a placed gate is never relocated.
#pragma once

#include <cstddef>
#include <cstdint>

namespace allocprof::gate {

// A function's leading arguments.
enum class Shape : uint8_t {
  kSize,           // (size)
  kSizeAlign,      // (size, alignment)
  kAlignSize,      // (alignment, size)
  kCountSize,      // (count, size)
  kOutAlignSize,   // (out, alignment, size), returning an error number
  kResize,         // (block, size)
  kResizeOrFree,   // (block, size), releasing the block even on failure
  kResizeCount,    // (block, count, size)
  kResizeInPlace,  // (block, size), returning the size that the block has now
  kString,         // Any, returning a new string
  kReleaseHeap,    // Any, freeing blocks that it does not name
  // These have a heap before the arguments above.
  kHeapSize,
  kHeapSizeAlign,
  kHeapCountSize,
  kHeapResize,
  kHeapResizeOrFree,
  kHeapResizeCount,
  kFree,  // (block)
  // These are only watched, for a Bypass.
  kShadowed,       // Any
  kUncounted,      // Any
  kOpenLibrary,    // (path, flags)
  kOpenNamespace,  // (namespace, path, flags)
  kHook,           // Replaced by a function of ours.
};

// A C library's function that only forwards to another through the GOT is left out, or it would count twice.
enum class Scope : uint8_t {
  kAny,
  kNotMusl,
  kNotLibc,
  kAlias,         // Only as another name for a function that an earlier row took.
  kPreloadOnly,   // The C library's, and only under a preloaded gate.
  kShadowedLibc,  // The C library's, where an allocator that never calls it comes first.
  kLoader,        // The C library's, or libdl's before glibc 2.34.
};

struct EntryPoint {
  char name[36];
  Shape shape;
  Scope scope;
  char twin[36];
};

inline constexpr EntryPoint kEntryPoints[] = {
#define ENTRY(name, shape, scope, twin) {#name, Shape::shape, Scope::scope, twin},
#include "gate/entry_points.def"
#undef ENTRY
};
inline constexpr size_t kRows = sizeof kEntryPoints / sizeof *kEntryPoints;

constexpr bool same_text(const char* a, const char* b) {
  while (*a != 0 && *a == *b) ++a, ++b;
  return *a == *b;
}

constexpr bool has_part(const char* text, const char* part) {
  for (; *text != 0; ++text) {
    size_t same = 0;
    while (part[same] != 0 && text[same] == part[same]) ++same;
    if (part[same] == 0) return true;
  }
  return false;
}

consteval size_t row_of(const char* name) {
  size_t row = 0;
  while (!same_text(kEntryPoints[row].name, name)) ++row;
  return row;
}

}  // namespace allocprof::gate
