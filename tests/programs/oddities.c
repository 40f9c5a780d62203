// Builds that a profiler must decline or live with. Says "up", reads a line, and leaks if given an argument.
// build: gcc -O1 -g -fno-builtin {src} -o {out}
// build: gcc -O1 -g -fno-builtin -m32 -static {src} -o {out}_32
// build: gcc -O1 -g -fno-builtin -fsanitize=address {src} -o {out}_asan
// build: gcc -O1 -g -fno-builtin -s {src} -o {out}_stripped
#include <unistd.h>

#include "site.h"

SITE void site_leak(void) { REQUIRE(malloc(4321)); }

int main(int argc, char** argv) {
  (void)argv;
  REQUIRE(write(1, "up\n", 3) == 3);
  getchar();
  // More than one, since a stale copy of the last pointer can hide that one from LeakSanitizer.
  for (int i = 0; argc > 1 && i < 3; i++) site_leak();
}
