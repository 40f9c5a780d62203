// mallocx and its family: shared, linked in, and linked in under a prefix beside glibc's malloc.
// build: gcc -O2 -g -fno-builtin {src} -o {out} -ljemalloc
// build: gcc -O2 -g -fno-builtin {src} -o {out} -l:libjemalloc_pic.a -lm
// build: gcc -O2 -g -fno-builtin -c {src} && ld -r jemalloc_family.o /usr/lib/x86_64-linux-gnu/libjemalloc_pic.a -o all.o && for name in malloc calloc realloc free memalign valloc aligned_alloc posix_memalign malloc_usable_size mallocx rallocx xallocx dallocx sdallocx malloc_conf malloc_message; do echo $name _rjem_$name; done > names && objcopy --redefine-syms names all.o && gcc all.o -o {out} -lm
// build: gcc -O2 -g -fno-builtin -c {src} && ld -r jemalloc_family.o /usr/lib/x86_64-linux-gnu/libjemalloc_pic.a -o all.o && for name in malloc calloc realloc free memalign valloc aligned_alloc posix_memalign malloc_usable_size mallocx rallocx xallocx dallocx sdallocx malloc_conf malloc_message; do echo $name je_$name; done > names && objcopy --redefine-syms names all.o && gcc all.o -o {out} -lm
// only: auto gate
// host-only: guests have no jemalloc
// allocator: jemalloc
// expect: site_mallocx alloc_objects=40 alloc_space=4000 inuse_objects=10 inuse_space=1000
// expect: site_rallocx alloc_objects=10 alloc_space=30000 inuse_objects=10 inuse_space=30000
// expect: site_malloc alloc_objects=10 alloc_space=700 inuse_objects=5 inuse_space=350
// expect: site_large alloc_objects=1 alloc_space=1000000 inuse_objects=0
// expect: site_xallocx alloc_objects=1 alloc_space=300000 inuse_objects=1 inuse_space=300000
// stack: site_mallocx main
#include <jemalloc/jemalloc.h>
#define SITE __attribute__((noinline, noipa))

static void* volatile blocks[40];

SITE void site_mallocx(int i) { blocks[i] = mallocx(100, i % 2 ? MALLOCX_ZERO : 0); }
SITE void site_rallocx(int i) { blocks[i] = rallocx(blocks[i], 3000, MALLOCX_ALIGN(64)); }
SITE void site_malloc(int i) { blocks[i] = malloc(70); }
SITE void site_large(void) { blocks[0] = malloc(1000000); }
SITE int site_xallocx(void) { return xallocx(blocks[0], 300000, 0, 0) < 1000000; }

int main(void) {
  for (int i = 0; i < 40; i++) site_mallocx(i);
  for (int i = 0; i < 10; i++) {
    dallocx(blocks[i], 0);
    sdallocx(blocks[10 + i], 100, 0);
    site_rallocx(20 + i);
    if (xallocx(blocks[30 + i], 5000, 0, 0) >= 5000) return 1;  // A small block cannot grow in place.
  }
  for (int i = 0; i < 10; i++) site_malloc(i);
  for (int i = 0; i < 5; i++) free(blocks[i]);
  site_large();
  return !site_xallocx();
}
