// Makes a malloc, a calloc and an mmap that must fail, between calls that succeed.
// The failures leave no objects and no bytes behind.
// build: gcc -O2 -g -fno-builtin {src} -o {out}
// mallocs: jemalloc tcmalloc mimalloc musl
// expect: site_failed_malloc alloc_objects=0 alloc_space=0 inuse_objects=0 inuse_space=0
// expect: site_failed_calloc alloc_objects=0 alloc_space=0 inuse_objects=0 inuse_space=0
// expect: site_failed_mmap alloc_objects=0 alloc_space=0 inuse_objects=0 inuse_space=0
// expect: site_success alloc_objects=10 alloc_space=480 inuse_objects=10 inuse_space=480
// expect: make_all_calls alloc_objects=10 alloc_space=480 inuse_objects=10 inuse_space=480
// stack: site_success make_all_calls main
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#define SITE __attribute__((noinline, noipa))

static volatile size_t impossible = SIZE_MAX / 2;

SITE int site_failed_malloc(void) { return malloc(impossible) == NULL; }
// The product wraps round to 64, which would be a plausible size.
SITE int site_failed_calloc(void) { return calloc(impossible + 33, 2) == NULL; }
SITE int site_failed_mmap(void) {
  return mmap(NULL, 0, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED;
}
SITE int site_success(void) { return malloc(48) != NULL; }

SITE int make_all_calls(void) {
  int ok = site_failed_malloc() && site_failed_calloc() && site_failed_mmap() && site_success();
  free(NULL);
  return ok;
}

int main(void) {
  for (int i = 0; i < 10; i++)
    if (!make_all_calls()) return 1;
  return 0;
}
