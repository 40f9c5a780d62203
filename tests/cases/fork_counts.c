// The parent keeps 100 blocks before a fork and 30 after it, and the child keeps 7.
// Each phase has a site of its own and also calls one shared site, whose merged count is 137.
// build: gcc -O2 -g -fno-builtin {src} -o {out}
// only: auto
// mallocs: jemalloc
// expect: site_before_fork alloc_objects=100 alloc_space=10000 inuse_objects=100 inuse_space=10000
// expect: site_parent_after_fork alloc_objects=30 alloc_space=6000 inuse_objects=30 inuse_space=6000
// expect: site_child alloc_objects=7 alloc_space=2100 inuse_objects=7 inuse_space=2100
// expect: site_shared alloc_objects=137 alloc_space=8768 inuse_objects=137 inuse_space=8768
// stack: site_child run_phase main
// stack: site_shared run_phase main
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#define SITE __attribute__((noinline, noipa))

SITE int site_before_fork(void) { return malloc(100) != NULL; }
SITE int site_parent_after_fork(void) { return malloc(200) != NULL; }
SITE int site_child(void) { return malloc(300) != NULL; }
SITE int site_shared(void) { return malloc(64) != NULL; }

SITE void run_phase(int (*own_site)(void), int count) {
  for (int i = 0; i < count; i++)
    if (!own_site() || !site_shared()) _exit(1);
}

int main(void) {
  run_phase(site_before_fork, 100);
  pid_t child = fork();
  if (child < 0) return 2;
  if (child == 0) {
    run_phase(site_child, 7);
    _exit(0);
  }
  run_phase(site_parent_after_fork, 30);
  int status;
  return waitpid(child, &status, 0) == child && status == 0 ? 0 : 3;
}
