// Leaves malloc half-way by a jump out of a signal handler, so that the call never returns, and then
// allocates from shallower, equal and deeper frames. Only the calls that returned count.
// The fault comes from posix_memalign's store through its first argument.
// mallocs: jemalloc
// expect: site_abandoned alloc_objects=0 alloc_space=0
// expect: site_after_jump alloc_objects=300 alloc_space=30000 inuse_objects=300 inuse_space=30000
// stack: site_after_jump nested nested main
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include "../programs/site.h"

static sigjmp_buf resume;

static void jump_out(int signal) { siglongjmp(resume, signal); }

SITE void site_abandoned(void** unwritable) { REQUIRE(posix_memalign(unwritable, 64, 5000) == 0); }
SITE void site_after_jump(void) { REQUIRE(malloc(100)); }

SITE void nested(int depth, void** unwritable) {
  if (depth > 0) {
    nested(depth - 1, unwritable);
  } else if (unwritable) {
    site_abandoned(unwritable);
  } else {
    site_after_jump();
  }
}

int main(void) {
  void** unwritable = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  signal(SIGSEGV, jump_out);
  // More jumps than the kernel keeps pending return probes.
  for (volatile int i = 0; i < 300; i++) {
    if (!sigsetjmp(resume, 1)) nested(1, unwritable);
    nested(i % 3, NULL);
  }
}
