// mimalloc's own functions: its heaps, with up to six arguments, and its copies of strings.
// build: gcc -O2 -g -fno-builtin {src} -o {out} -lmimalloc
// only: auto gate
// host-only: guests have no mimalloc
// allocator: mimalloc
// expect: site_plain alloc_objects=4 alloc_space=1000 inuse_objects=4 inuse_space=1000
// expect: site_heap alloc_objects=9 alloc_space=4500 inuse_objects=8 inuse_space=4400
// expect: site_resized alloc_objects=7 alloc_space=28000 inuse_objects=1 inuse_space=7000
// expect: site_strings alloc_objects=7 alloc_space=5145 inuse_objects=6 inuse_space=5140
// stack: site_strings main
#include <mimalloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#define SITE __attribute__((noinline, noipa))

static void* volatile kept;
static char text[5001];

static void keep(void* block) {
  if (!(kept = block)) exit(1);
}

SITE void site_plain(void) {
  keep(mi_malloc(100));
  keep(mi_mallocn(2, 100));
  keep(mi_realloc(NULL, 300));
  keep(mi_zalloc_aligned(400, 64));
}

SITE void site_heap(mi_heap_t* heap) {
  mi_free(mi_heap_malloc(heap, 100));
  keep(mi_heap_malloc_small(heap, 200));
  keep(mi_heap_zalloc(heap, 300));
  keep(mi_heap_calloc(heap, 4, 100));
  keep(mi_heap_mallocn(heap, 5, 100));
  keep(mi_heap_malloc_aligned(heap, 600, 128));
  keep(mi_heap_zalloc_aligned_at(heap, 700, 128, 8));
  keep(mi_heap_calloc_aligned_at(heap, 8, 100, 128, 8));
  keep(mi_heap_alloc_new_n(heap, 9, 100));
}

SITE void site_resized(mi_heap_t* heap) {
  void* block = mi_heap_realloc(heap, NULL, 1000);
  block = mi_heap_reallocn(heap, block, 2, 1000);
  block = mi_heap_reallocf(heap, block, 3000);
  block = mi_heap_rezalloc(heap, block, 4000);
  block = mi_heap_recalloc(heap, block, 5, 1000);
  block = mi_heap_realloc_aligned(heap, block, 6000, 256);
  keep(mi_heap_recalloc_aligned_at(heap, block, 7, 1000, 256, 24));
  if (((uintptr_t)kept + 24) % 256 != 0) exit(2);
}

SITE void site_strings(mi_heap_t* heap) {
  mi_free(mi_strdup("four"));
  keep(mi_strdup(""));
  keep(mi_strdup(text));
  keep(mi_strndup(text, 63));
  keep(mi_heap_strndup(heap, text, 64));
  keep(mi_heap_strndup(heap, "abc", 100));
  keep(mi_heap_strdup(heap, "four"));
  if (mi_strdup(NULL)) exit(3);
}

int main(void) {
  memset(text, 'x', sizeof text - 1);
  mi_heap_t* heap = mi_heap_new();
  site_plain();
  site_heap(heap);
  site_resized(heap);
  site_strings(heap);
  return 0;
}
