// Forks the given number of children, one after another. Each makes the same allocations, tiny and huge
// mixed, and keeps every second block; so their profiles differ only by how they were sampled.
#include <sys/wait.h>
#include <unistd.h>

#include "site.h"

static void use(void* block, int turn) {
  REQUIRE(block);
  if (turn % 2) free(block);
}

// 40,000 blocks, 960,000 bytes.
SITE void site_tiny(int turn) { use(malloc(24), turn); }
// 2,000 blocks, 1,400,000 bytes.
SITE void site_middling(int turn) { use(calloc(7, 100), turn); }
// 39,996 blocks of 16 bytes and 4 of 1 MiB: 4,834,240 bytes.
SITE void site_both(int turn) { use(malloc(turn % 10001 == 0 ? 1 << 20 : 16), turn); }

int main(int argc, char** argv) {
  free(malloc(1));  // So that there is a countdown to inherit.
  for (int children = argc > 1 ? atoi(argv[1]) : 1; children > 0; children--) {
    if (fork() == 0) {
      for (int turn = 0; turn < 40000; turn++) {
        site_tiny(turn);
        site_both(turn);
        if (turn % 20 == 0) site_middling(turn / 20);
      }
      _exit(0);
    }
    int status = 1;
    REQUIRE(wait(&status) > 0 && status == 0);
    usleep(5000);
  }
}
