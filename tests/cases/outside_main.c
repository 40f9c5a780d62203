// Allocates before main, after it, and through a libc function that calls malloc itself.
// expect: site_constructor alloc_objects=1 alloc_space=111 inuse_objects=0
// expect: site_at_exit alloc_objects=1 alloc_space=222 inuse_objects=1
// expect: site_strdup alloc_objects=1 alloc_space=6 inuse_objects=1
// expect: site_empty alloc_objects=1 alloc_space=0
// expect: site_over_4_gib alloc_objects=1 alloc_space=5368709120 inuse_space=5368709120
// host-only: a guest has too little memory
#include <string.h>

#include "../programs/site.h"

static void* early;

SITE __attribute__((constructor)) void site_constructor(void) { early = malloc(111); }
SITE void site_strdup(void) { REQUIRE(strdup("hello")); }
SITE void site_empty(void) { REQUIRE(malloc(0)); }
SITE void site_over_4_gib(void) { REQUIRE(malloc(5UL << 30)); }

SITE void site_at_exit(void) {
  free(early);
  REQUIRE(malloc(222));
}

int main(void) {
  atexit(site_at_exit);
  site_strdup();
  site_empty();
  site_over_4_gib();
}
