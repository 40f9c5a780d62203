// Forks twice, with a new session and no open files. The grandchild allocates only after both others ended.
// only: auto
// old-kernel-gap: the child of a process that was itself just forked
// expect: site_launcher alloc_objects=1 alloc_space=100 inuse_objects=1
// expect: site_daemon alloc_objects=5 alloc_space=1000 inuse_objects=5
// stack: site_daemon main
#include <unistd.h>

#include "../programs/site.h"

SITE void site_launcher(void) { REQUIRE(malloc(100)); }
SITE void site_daemon(void) { REQUIRE(malloc(200)); }

int main(void) {
  int elders[2];
  REQUIRE(pipe(elders) == 0);
  site_launcher();
  if (fork() != 0 || setsid() < 0 || fork() != 0) _exit(0);
  close(elders[1]);
  char none;
  REQUIRE(read(elders[0], &none, 1) == 0);
  close_range(0, ~0U, 0);
  for (int i = 0; i < 5; i++) site_daemon();
}
