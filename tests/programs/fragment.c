// Fragmentation: 25,000 survivors of 48 bytes, each between two freed rows of 8,000, hold about
// 195 MiB resident and pin about 98 MiB of it. With an argument, a second thread makes them.
// Waits for a line on stdin before and after.
#include <pthread.h>
#include <string.h>

#include "site.h"

enum { kCount = 25000 };

void *rows[kCount], *entries[kCount];

SITE void load_row(int i) { rows[i] = memset(malloc(8000), 1, 8000); }
SITE void index_entry(int i) { entries[i] = memset(malloc(48), 1, 48); }

static void* fragment(void* unused) {
  for (int i = 0; i < kCount; i++) {
    load_row(i);
    index_entry(i);
  }
  for (int i = 0; i < kCount; i++) free(rows[i]);
  return unused;
}

int main(int argc, char** argv) {
  (void)argv;
  dprintf(1, "up\n");
  getchar();
  pthread_t thread;
  if (argc > 1) {
    REQUIRE(pthread_create(&thread, NULL, fragment, NULL) == 0 && pthread_join(thread, NULL) == 0);
  } else {
    fragment(NULL);
  }
  dprintf(1, "done\n");
  getchar();
}
