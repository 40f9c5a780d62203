// A pool that carves up chunks from malloc and throws when asked for too much, and a slab of equal nodes.
// With an argument, it prints "up" and waits for a line before it works, and again before it ends.
// build: g++ -O2 -g -fno-builtin {src} -o {out}
#include <stdexcept>

#include "site.h"

struct Pool {
  char* next;
  char* end;
};

extern "C" {
SITE Pool* pool_create() {
  static Pool pool;
  pool.next = static_cast<char*>(malloc(4096));
  pool.end = pool.next + 4096;
  return &pool;
}

SITE void* pool_grow(Pool* pool, size_t size) {
  char* chunk = static_cast<char*>(malloc(4096));
  *pool = {chunk + size, chunk + 4096};
  return chunk;
}

// It ends in each way: by returning, by throwing, and by tail calls within the program and out of it.
SITE void* pool_alloc(Pool* pool, size_t size) {
  if (size > 1000000) throw std::length_error("too much");
  if (size > 2048) return malloc(size);
  if (size > static_cast<size_t>(pool->end - pool->next)) return pool_grow(pool, size);
  return (pool->next += size) - size;
}

SITE void pool_free(Pool* pool, void* block) { __asm__ volatile("" : : "r"(pool), "r"(block) : "memory"); }
}

struct Slab {
  char nodes[50][48];
  int used;
  SITE void* take() { return nodes[used++]; }
};

static void* volatile sink;
static Pool* pool;
static Slab slab;

extern "C" {
SITE void site_create() { pool = pool_create(); }
SITE void site_pooled(size_t size) { sink = pool_alloc(pool, size); }
SITE void site_oversized() { sink = pool_alloc(pool, 3000); }
SITE void site_plain() { sink = malloc(77); }
SITE void site_node() { sink = slab.take(); }
}

static void wait_after(const char* word) {
  puts(word);
  fflush(stdout);
  for (int c = 0; c != '\n' && c != EOF;) c = getchar();
}

int main(int argc, char**) {
  if (argc > 1) wait_after("up");
  site_create();
  int caught = 0;
  for (int i = 0; i < 220; i++) {
    try {
      site_pooled(i % 11 == 10 ? 2000000 : 100);
      if (i % 11 < 4) pool_free(pool, sink);
    } catch (const std::length_error&) {
      caught++;
      site_plain();
      site_oversized();
      site_node();
    }
  }
  REQUIRE(caught == 20);
  if (argc > 1) wait_after("done");
}
