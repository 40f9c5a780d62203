// One program in the layouts of several compilers, linkers and debug formats. Lines and inlined frames hold.
// build: gcc -O2 -fno-builtin -fno-optimize-sibling-calls -gdwarf-4 -no-pie {src} -o {out}
// build: gcc -O2 -fno-builtin -fno-optimize-sibling-calls -gdwarf-5 -gz -fcf-protection -fno-plt -Wl,-z,now {src} -o {out}
// build: gcc -O2 -fno-builtin -fno-optimize-sibling-calls -g -fuse-ld=mold {src} -o {out}
// build: gcc -O2 -fno-builtin -fno-optimize-sibling-calls -g -fuse-ld=gold {src} -o {out}
// build: clang-19 -O2 -fno-builtin -fno-optimize-sibling-calls -g -Wno-unknown-attributes -fuse-ld=lld {src} -o {out}
// build: gcc -O2 -fno-builtin -fno-optimize-sibling-calls -g {src} -o {out} && objcopy --only-keep-debug {out} case.debug && objcopy --strip-all --add-gnu-debuglink=case.debug {out}
// only: auto
// host-only: reading binaries does not depend on the kernel
// stack: inlined_leaf inlined_middle site_outer main
#include "../programs/site.h"

static inline __attribute__((always_inline)) void inlined_leaf(size_t size) {
  REQUIRE(malloc(size));  // here: alloc_objects=2 alloc_space=300
}

static inline __attribute__((always_inline)) void inlined_middle(size_t size) { inlined_leaf(size); }

SITE void site_outer(size_t size) {
  inlined_middle(size);
  REQUIRE(calloc(size, 10));  // here: alloc_objects=2 alloc_space=3000
}

int main(void) {
  site_outer(100);
  site_outer(200);
}
