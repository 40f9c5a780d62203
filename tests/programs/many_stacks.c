// Says "up", reads a count, keeps one block from each of that many different stacks, and says "done".
#include "site.h"

static void turn(long path);

SITE static void left(long path) { turn(path); }
SITE static void right(long path) { turn(path); }

// The bits of `path` choose the calls.
static inline __attribute__((always_inline)) void turn(long path) {
  if (path == 1) {
    REQUIRE(malloc(32));
  } else {
    (path & 1 ? right : left)(path >> 1);
  }
}

int main(void) {
  setlinebuf(stdout);
  puts("up");
  for (long count; scanf("%ld", &count) == 1; puts("done")) {
    for (long path = 1; path <= count; path++) turn(path);
  }
}
