// Keeps blocks of many sizes, and prints for each site what it asked for and what malloc_usable_size says.
// build: gcc -O2 -g -fno-builtin -fno-optimize-sibling-calls {src} -o {out}
// build: musl-gcc -O2 -g -fno-builtin -fno-optimize-sibling-calls {src} -o {out}_musl
#include <malloc.h>

#include "site.h"

static size_t requested, real;

static void keep(void* block, size_t size) {
  REQUIRE(block != NULL);
  requested += size;
  real += malloc_usable_size(block);
}

static void report(const char* site) {
  printf("%s %zu %zu\n", site, requested, real);
  requested = real = 0;
}

SITE void site_small(void) {
  for (size_t size = 0; size < 300000; size += 1 + size / 40) keep(malloc(size), size);
}

SITE void site_large(void) {
  for (size_t size = 300000; size < 50000000; size += size / 3) keep(malloc(size), size);
}

SITE void site_zeroed(void) {
  for (size_t count = 1; count < 5000; count += 1 + count / 4) keep(calloc(count, 7), count * 7);
}

SITE void site_resized(void) {
  for (size_t size = 10; size < 100000; size *= 3) {
    for (size_t tenths = 3; tenths < 25; tenths += 2)
      keep(realloc(malloc(size), size * tenths / 10), size * tenths / 10);
  }
}

SITE void site_aligned(void) {
  for (size_t alignment = 32; alignment <= 65536; alignment *= 4) {
    for (size_t size = 10; size < 400000; size *= 7) keep(memalign(alignment, size), size);
  }
  keep(valloc(100), 100);
}

extern size_t xallocx(void* block, size_t size, size_t extra, int flags) __attribute__((weak));

// A small block keeps its class, and a large one shrinks to as much as it may have.
SITE void site_in_place(void) {
  for (size_t size = 100; size < 2000000; size *= 5) {
    void* block = malloc(size);
    REQUIRE(xallocx(block, size / 4, size / 4, 0) >= size / 4);
    keep(block, size / 4);
  }
}

SITE void site_shrunk(void* block) { keep(realloc(block, 3500), 3500); }

// For a profiler that attaches between the two steps.
static int shrink_later(void) {
  void* block = malloc(4500);
  setlinebuf(stdout);
  puts("up");
  getchar();
  site_shrunk(block);
  printf("%zu\n", real);
  return getchar();
}

int main(int count, char** arguments) {
  if (count > 1 && arguments[1][0] == 's') return shrink_later();
  if (xallocx) site_in_place(), report("site_in_place");
  site_small(), report("site_small");
  site_large(), report("site_large");
  site_zeroed(), report("site_zeroed");
  site_resized(), report("site_resized");
  site_aligned(), report("site_aligned");
  return 0;
}
