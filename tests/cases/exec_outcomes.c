// Keeps 1 MiB, makes an exec that fails, and then execs a second program that keeps 2 MiB.
// A block allocated before the failed exec and freed after it shows that the first image went on.
// build: gcc -O2 -g -fno-builtin -DSECOND {src} -o second && gcc -O2 -g -fno-builtin {src} -o {out}
// only: auto
// mallocs: tcmalloc
// expect: site_first_image alloc_objects=1 alloc_space=1048576 inuse_objects=1 inuse_space=1048576
// expect: site_freed_after_failure alloc_objects=1 alloc_space=500 inuse_objects=0 inuse_space=0
// expect: site_after_failure alloc_objects=1 alloc_space=4000 inuse_objects=1 inuse_space=4000
// expect: site_second_image alloc_objects=1 alloc_space=2097152 inuse_objects=1 inuse_space=2097152
// stack: site_after_failure main
// stack: site_second_image main
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>
#define SITE __attribute__((noinline, noipa))

#ifdef SECOND
SITE int site_second_image(void) { return malloc(2 << 20) != NULL; }

int main(void) { return site_second_image() ? 0 : 1; }
#else
static void* volatile temporary;

SITE int site_first_image(void) { return malloc(1 << 20) != NULL; }
SITE int site_freed_after_failure(void) { return (temporary = malloc(500)) != NULL; }
SITE int site_after_failure(void) { return malloc(4000) != NULL; }

int main(void) {
  if (!site_first_image() || !site_freed_after_failure()) return 2;
  if (execl("./missing", "missing", (char*)NULL) != -1 || errno != ENOENT) return 3;
  free(temporary);
  if (!site_after_failure()) return 4;
  execl("./second", "second", (char*)NULL);
  return 5;
}
#endif
