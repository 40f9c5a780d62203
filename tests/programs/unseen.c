// Grows by 96 MiB in the way that its argument names, after a greeting with the pid and a line of input. The
// answer is "ok", and the program ends with its input.
// build: gcc -O2 -g -fno-builtin -DTABLE=1 {src} -o {out}
// build: gcc -O2 -g -fno-builtin -DTABLE=kBytes {src} -o {out}_with_table
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "site.h"

enum { kBytes = 96 << 20, kPiece = 1 << 16, kPieces = kBytes / kPiece };
static char table[TABLE];
static void* blocks[kPieces];

static void* map(int flags) {
  void* memory = mmap(NULL, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  return memory;
}

// The heap ends up almost empty, and still resident.
SITE void site_fragments(void) {
  for (int at = 0; at < kPieces; at++) blocks[at] = memset(malloc(kPiece), 1, kPiece);
  for (int at = 0; at < kPieces - 1; at++) free(blocks[at]);
}

// It lasts long enough to be in a reading of /proc, which is out of date by the end.
SITE void site_passing(void) {
  void* block = memset(malloc(kBytes), 1, kBytes);
  usleep(600000);
  free(block);
}

int main(int count, char** arguments) {
  REQUIRE(count == 2);
  const char* way = arguments[1];
  REQUIRE(malloc(1));
  dprintf(1, "%d\n", getpid());
  getchar();
  if (!strcmp(way, "mmap")) memset(map(0), 1, kBytes);
  if (!strcmp(way, "populate")) map(MAP_POPULATE);
  if (!strcmp(way, "static")) memset(table, 1, sizeof table);
  if (!strcmp(way, "fragments")) site_fragments();
  if (!strcmp(way, "passing")) site_passing();
  dprintf(1, "ok\n");
  while (getchar() != EOF) continue;
}
