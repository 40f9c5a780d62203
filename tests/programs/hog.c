// Says "up", reads a line, keeps 1000 small blocks, and then fills memory until it is killed.
#include <string.h>

#include "site.h"

SITE static void keep_settings(void) { REQUIRE(malloc(100)); }
SITE static void* hoard(void) { return memset(malloc(1 << 20), 1, 1 << 20); }

int main(void) {
  setlinebuf(stdout);
  puts("up");
  REQUIRE(getchar() == '\n');
  for (int block = 0; block < 1000; block++) keep_settings();
  // Bounded, in case no limit applies.
  for (int block = 0; block < 200; block++) REQUIRE(hoard());
}
