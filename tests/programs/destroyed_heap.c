// Frees ten blocks by destroying their heap.
// build: gcc -O2 -g {src} -o {out} -lmimalloc
#include <mimalloc.h>

#include "site.h"

SITE void site_doomed(mi_heap_t* heap) { REQUIRE(mi_heap_malloc(heap, 100) != NULL); }

int main(void) {
  mi_heap_t* heap = mi_heap_new();
  for (int i = 0; i < 10; i++) site_doomed(heap);
  mi_heap_destroy(heap);
  return 0;
}
