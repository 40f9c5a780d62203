// A signal handler allocates while an allocator call is under way, and returns into it. Both calls count,
// and the handler's stack unwinds through the outer call's return probe.
// The fault comes from posix_memalign's store through its first argument, when it holds no lock.
// mallocs: musl
// expect: site_in_handler alloc_objects=5 alloc_space=500 inuse_objects=5
// expect: site_interrupted alloc_objects=10 alloc_space=25500 inuse_objects=10
// stack: site_in_handler make_writable site_interrupted main
#include <signal.h>
#include <sys/mman.h>

#include "../programs/site.h"

static void** result;

SITE void site_in_handler(void) { REQUIRE(malloc(100)); }
SITE void site_interrupted(void) { REQUIRE(posix_memalign(result, 64, 5000) == 0); }

SITE void make_writable(int signal) {
  REQUIRE(signal == SIGSEGV && mprotect((void*)result, 4096, PROT_READ | PROT_WRITE) == 0);
  site_in_handler();
}

int main(void) {
  signal(SIGSEGV, make_writable);
  for (int i = 0; i < 5; i++) {
    result = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    site_interrupted();
  }
}
