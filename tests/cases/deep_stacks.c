// Stacks within the promised 256 frames or 64 KiB reach main. Larger ones still count, and say where they
// were cut.
// mallocs: musl
// expect: site_deep alloc_objects=1 alloc_space=100
// expect: site_too_deep alloc_objects=1 alloc_space=200
// expect: site_large_frame alloc_objects=1 alloc_space=300
// expect: site_huge_frame alloc_objects=1 alloc_space=400
// expect: site_variable_frame alloc_objects=1 alloc_space=500
// stack: site_deep recurse recurse main
// stack: site_too_deep recurse recurse [truncated]
// stack: site_large_frame with_frame main
// stack: site_huge_frame with_frame [truncated]
// stack: site_variable_frame realigned main
#include <string.h>

#include "../programs/site.h"

SITE void site_deep(void) { REQUIRE(malloc(100)); }
SITE void site_too_deep(void) { REQUIRE(malloc(200)); }
SITE void site_large_frame(void) { REQUIRE(malloc(300)); }
SITE void site_huge_frame(void) { REQUIRE(malloc(400)); }
SITE void site_variable_frame(void) { REQUIRE(malloc(500)); }

SITE void recurse(int depth, void (*site)(void)) { depth ? recurse(depth - 1, site) : site(); }

SITE void with_frame(size_t size, void (*site)(void)) {
  char frame[size];
  memset(frame, 0, size);
  site();
}

// The compiler describes this frame with a DWARF expression.
SITE void realigned(size_t size) {
  _Alignas(128) char aligned[128];
  char frame[size];
  memset(aligned, 0, sizeof aligned);
  memset(frame, 0, size);
  site_variable_frame();
}

int main(void) {
  recurse(240, site_deep);
  recurse(100000, site_too_deep);
  with_frame(56 << 10, site_large_frame);
  with_frame(4 << 20, site_huge_frame);
  realigned(1000);
}
