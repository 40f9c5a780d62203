// Grows by 96 MiB in the way that its argument names, after a greeting with the pid and a line of input. The
// answer is "ok", and the program ends with its input.
// build: gcc -O2 -g -fno-builtin {src} -o {out}
// build: gcc -O2 -g -fno-builtin -DTABLE=kBytes {src} -o {out}_with_table
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "site.h"

#ifndef TABLE
#define TABLE 1
#endif

enum { kBytes = 96 << 20, kPiece = 1 << 16, kPieces = kBytes / kPiece };
static char table[TABLE];
static void* blocks[kPieces];

static void* map(size_t bytes, int flags) {
  void* memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  return memory;
}

SITE int descend(int depth) {
  char frame[kPiece];
  memset(frame, 1, sizeof frame);
  return depth == 1 ? 0 : descend(depth - 1) + ((volatile char*)frame)[0];
}

static void* fill_stack(void* unused) {
  descend(kPieces);
  return unused;
}

// The stack is ours, so that it outlasts the thread.
static void run_deep_thread(void) {
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, map(2 * kBytes, 0), 2 * kBytes);
  REQUIRE(pthread_create(&thread, &attributes, fill_stack, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

// No search for pointers to malloc finds this one, so its calls go around a gate that is placed later.
static volatile uintptr_t disguised_malloc;

// With `is_mixed`, recorded blocks come and go among the others, and so account for their addresses.
static void use_disguised_malloc(int is_mixed) {
  for (int at = 0; at < kPieces; at++) {
    if (is_mixed) free(malloc(kPiece));
    memset(((void* (*)(size_t)) ~disguised_malloc)(kPiece), 1, kPiece);
  }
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
  disguised_malloc = ~(uintptr_t)malloc;
  dprintf(1, "%d\n", getpid());
  getchar();
  if (!strcmp(way, "mmap")) memset(map(kBytes, 0), 1, kBytes);
  if (!strcmp(way, "populate")) map(kBytes, MAP_POPULATE);
  if (!strcmp(way, "sbrk")) memset(sbrk(kBytes), 1, kBytes);
  if (!strcmp(way, "thread")) run_deep_thread();
  if (!strcmp(way, "disguised")) use_disguised_malloc(0);
  if (!strcmp(way, "mixed")) use_disguised_malloc(1);
  if (!strcmp(way, "static")) memset(table, 1, sizeof table);
  if (!strcmp(way, "fragments")) site_fragments();
  if (!strcmp(way, "passing")) site_passing();
  dprintf(1, "ok\n");
  while (getchar() != EOF) continue;
}
