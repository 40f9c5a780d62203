// Takes blocks through every outcome of realloc and reallocarray: failure, size zero, shrinking
// in place and moving. Some blocks stop at each step, so the final profile shows every state.
// build: gcc -O2 -g -fno-builtin {src} -o {out}
// mallocs: jemalloc tcmalloc mimalloc musl
// expect: site_survivor alloc_objects=2 alloc_space=200 inuse_objects=2 inuse_space=200
// expect: site_later_zeroed alloc_objects=2 alloc_space=200 inuse_objects=0 inuse_space=0
// expect: site_failed_resize alloc_objects=0 alloc_space=0 inuse_objects=0 inuse_space=0
// expect: site_resize_to_zero alloc_space=0 inuse_objects=0 inuse_space=0
// expect: site_initial alloc_objects=3 alloc_space=900 inuse_objects=0 inuse_space=0
// expect: site_shrink alloc_objects=3 alloc_space=600 inuse_objects=1 inuse_space=200
// expect: site_grow alloc_objects=2 alloc_space=2097152 inuse_objects=1 inuse_space=1048576
// stack: site_grow main
#include <stdint.h>
#include <stdlib.h>
#define SITE __attribute__((noinline, noipa))

static void* volatile block;
static volatile size_t impossible = SIZE_MAX / 2;

SITE void site_survivor(void) { block = malloc(100); }
SITE void site_later_zeroed(void) { block = malloc(100); }
SITE int site_failed_resize(int array) {
  return (array ? reallocarray(block, impossible, 1) : realloc(block, impossible)) == NULL;
}
SITE int site_resize_to_zero(int array) {
  return (array ? reallocarray(block, 0, 1) : realloc(block, 0)) == NULL || getenv("OTHER_MALLOC");
}
SITE void site_initial(void) { block = malloc(300); }
SITE int site_shrink(void) {
  void* old = block;
  block = realloc(block, 200);
  return block == old || getenv("OTHER_MALLOC");
}
SITE int site_grow(void) {
  void* old = block;
  block = realloc(block, 1 << 20);
  return block && block != old;
}

int main(void) {
  for (int array = 0; array < 2; array++) {
    site_survivor();
    if (!block || !site_failed_resize(array)) return 1;
    site_later_zeroed();
    if (!block || !site_failed_resize(array) || !site_resize_to_zero(array)) return 2;
  }
  for (int steps = 1; steps <= 3; steps++) {
    site_initial();
    if (!block || !site_shrink()) return 3;
    if (steps >= 2 && !site_grow()) return 4;
    if (steps == 3) free(block);
  }
  return 0;
}
