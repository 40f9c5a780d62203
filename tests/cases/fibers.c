// Three fibers take turns to allocate: on a static stack, on a mapped one that ends at a guard page, and
// on one from malloc.
// expect: site_on_fiber alloc_objects=150 alloc_space=12000 inuse_objects=150 inuse_space=12000
// expect: site_on_scheduler alloc_objects=150 alloc_space=3000 inuse_objects=150 inuse_space=3000
// stack: site_on_fiber fiber
// stack: site_on_scheduler main
#include <sys/mman.h>
#include <ucontext.h>

#include "../programs/site.h"

enum { kStack = 1 << 15, kPage = 4096 };
static ucontext_t scheduler, fibers[3];
static char static_stack[kStack];

SITE void site_on_fiber(void) { REQUIRE(malloc(80)); }
SITE void site_on_scheduler(void) { REQUIRE(malloc(20)); }

SITE void fiber(int index) {
  for (;;) {
    site_on_fiber();
    swapcontext(&fibers[index], &scheduler);
  }
}

int main(void) {
  char* mapped = mmap(NULL, kStack + kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(mprotect(mapped + kStack, kPage, PROT_NONE) == 0);
  char* stacks[] = {static_stack, mapped, malloc(kStack)};
  for (int i = 0; i < 3; i++) {
    getcontext(&fibers[i]);
    fibers[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = kStack};
    makecontext(&fibers[i], (void (*)(void))fiber, 1, i);
  }
  for (int turn = 0; turn < 150; turn++) {
    swapcontext(&scheduler, &fibers[turn % 3]);
    site_on_scheduler();
  }
}
