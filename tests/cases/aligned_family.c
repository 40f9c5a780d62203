// Calls the aligned entry points, and those that glibc implements by jumping to another one.
// Each call is one allocation; a rejected posix_memalign is none, whatever its output holds.
// build: gcc -O2 -g -fno-builtin {src} -o {out}
// mallocs: jemalloc tcmalloc mimalloc musl
// expect: site_posix_memalign alloc_objects=2 alloc_space=2000 inuse_objects=1 inuse_space=1000
// expect: site_bad_alignment alloc_objects=0 alloc_space=0 inuse_objects=0 inuse_space=0
// expect: site_realloc_null alloc_objects=100 alloc_space=4000 inuse_objects=100 inuse_space=4000
// expect: site_reallocarray_null alloc_objects=100 alloc_space=6000 inuse_objects=100 inuse_space=6000
// expect: site_aligned_alloc_16 alloc_objects=100 alloc_space=8000 inuse_objects=100 inuse_space=8000
// expect: site_aligned_alloc_256 alloc_objects=1 alloc_space=512 inuse_objects=1 inuse_space=512
// expect: site_memalign alloc_objects=1 alloc_space=700 inuse_objects=1 inuse_space=700
// expect: site_valloc alloc_objects=1 alloc_space=5000 inuse_objects=1 inuse_space=5000
// expect: site_pvalloc alloc_objects=1 alloc_space=8192 inuse_objects=1 inuse_space=8192
// stack: site_reallocarray_null main
// stack: site_posix_memalign main
#include <errno.h>
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#define SITE __attribute__((noinline, noipa))
#ifndef __GLIBC__
#define pvalloc valloc
#endif

static int aligned(void* p, size_t to) { return p && (uintptr_t)p % to == 0; }

SITE int site_posix_memalign(void** out) { return posix_memalign(out, 64, 1000) == 0 && aligned(*out, 64); }
SITE int site_bad_alignment(void** out) { return posix_memalign(out, 3, 2000) == EINVAL; }
SITE int site_realloc_null(void) { return realloc(NULL, 40) != NULL; }
SITE int site_reallocarray_null(void) { return reallocarray(NULL, 5, 12) != NULL; }
SITE int site_aligned_alloc_16(void) { return aligned_alloc(16, 80) != NULL; }
SITE int site_aligned_alloc_256(void) { return aligned(aligned_alloc(256, 512), 256); }
SITE int site_memalign(void) { return aligned(memalign(128, 700), 128); }
SITE int site_valloc(void) { return aligned(valloc(5000), 4096); }
SITE int site_pvalloc(void) { return aligned(pvalloc(8192), 4096); }

int main(void) {
  void *kept, *freed;
  if (!site_posix_memalign(&kept) || !site_posix_memalign(&freed)) return 1;
  free(freed);
  void* stale = kept;
  if (!site_bad_alignment(&stale) || stale != kept) return 2;
  for (int i = 0; i < 100; i++)
    if (!site_realloc_null() || !site_reallocarray_null() || !site_aligned_alloc_16()) return 3;
  if (!site_aligned_alloc_256() || !site_memalign() || !site_valloc() || !site_pvalloc()) return 4;
  return 0;
}
