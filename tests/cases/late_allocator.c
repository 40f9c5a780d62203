// Loads mimalloc with dlopen once it is running, and calls it through pointers beside glibc's malloc.
// only: auto gate
// host-only: guests have no mimalloc
// allocator: mimalloc
// expect: site_late alloc_objects=30 alloc_space=2700 inuse_objects=20 inuse_space=1800
// expect: site_usual alloc_objects=0
#include <dlfcn.h>
#include <stdlib.h>
#define SITE __attribute__((noinline, noipa))

static void* volatile block;

SITE void site_usual(void) { block = malloc(50); }
SITE void site_late(void* (*allocate)(size_t)) { block = allocate(90); }

int main(void) {
  site_usual();
  void* library = dlopen("libmimalloc.so.2", RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  if (!library) return 1;
  void (*release)(void*) = dlsym(library, "mi_free");
  for (int i = 0; i < 30; i++) {
    site_late(dlsym(library, "mi_malloc"));
    if (i < 10) release(block);
  }
  return 0;
}
