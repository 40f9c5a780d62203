// Programs whose first allocations the gate cannot see, because of how they are linked.
// build: gcc -O2 -g -fno-builtin -fPIC -shared -DLIBRARY -DALLOCATE=mi_malloc {src} -o libafter_libc.so -lmimalloc
// build: gcc -O2 -g {src} -o {out}_after_libc -Wl,--no-as-needed,-rpath,'$ORIGIN' -L. -lafter_libc
// build: gcc -O2 -g -fno-builtin -fPIC -shared -DLIBRARY -DALLOCATE=malloc {src} -o libstarts_first.so -Wl,-z,initfirst
// build: gcc -O2 -g {src} -o {out}_starts_first -Wl,--no-as-needed,-rpath,'$ORIGIN' -L. -lstarts_first
// build: gcc -O2 -g -fno-builtin -DWRAPPER {src} -o {out}_wrapper
#include "site.h"

#if defined LIBRARY
void* ALLOCATE(size_t size);

__attribute__((constructor)) SITE void site_early(void) {
  for (int i = 0; i < 100; i++) REQUIRE(ALLOCATE(1000));
}
#elif defined WRAPPER
void* __libc_malloc(size_t size);  // NOLINT(bugprone-reserved-identifier): glibc's name.

void* malloc(size_t size) { return __libc_malloc(size); }

SITE void site_early(void) {
  for (int i = 0; i < 100; i++) REQUIRE(calloc(1, 1000));
}

int main(void) { site_early(); }
#else
int main(void) {}
#endif
