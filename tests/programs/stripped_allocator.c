// Keeps a little in an allocator that is linked in and has no symbols, as in a Rust release build.
// build: gcc -O2 -fno-builtin -s -DALLOCATE=malloc {src} -o {out}_jemalloc -Wl,--exclude-libs,ALL -l:libjemalloc_pic.a -lm
// build: gcc -O2 -fno-builtin -s -DALLOCATE=tc_malloc {src} -o {out}_tcmalloc -Wl,--exclude-libs,ALL -l:libtcmalloc_minimal.a -lstdc++ -lm
#include "site.h"

void* ALLOCATE(size_t size);

int main(void) { REQUIRE(ALLOCATE(100000)); }
