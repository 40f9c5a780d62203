// Threads share one arena, so the address that a moving realloc gives up goes to another thread's malloc
// before that realloc returns. The new block must stay live.
// host-only: the race needs two processors
// mallocs: mimalloc
// expect: site_small alloc_objects=20000 inuse_objects=0
// expect: site_moved alloc_objects=20000 inuse_objects=0
// expect: site_kept alloc_objects=20000 alloc_space=40000000 inuse_objects=20000 inuse_space=40000000
#include <malloc.h>
#include <pthread.h>

#include "../programs/site.h"

// Sizes too large for the per-thread cache.
SITE void* site_small(void) { return malloc(2000); }
SITE void* site_moved(void* block) { return realloc(block, 9000); }
SITE void site_kept(void) { REQUIRE(malloc(2000)); }

static void* race(void* unused) {
  for (int i = 0; i < 5000; i++) {
    void* block = site_small();
    site_kept();
    free(site_moved(block));
  }
  return unused;
}

int main(void) {
  mallopt(M_ARENA_MAX, 1);
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) REQUIRE(pthread_create(&threads[i], NULL, race, NULL) == 0);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}
