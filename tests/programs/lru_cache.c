// A full cache that evicts its least recently used entry, under a skewed load. An entry is a node, a key and
// a value, from three sites. It fills the cache, says its pid, and then serves about 50,000 requests a
// second.
// build: gcc -O2 -g -fno-builtin {src} -o {out}
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "site.h"

enum { kKeys = 1 << 20, kCapacity = 100000 };

struct entry {
  TAILQ_ENTRY(entry) link;
  long number;
  char* key;
  char* value;
};

static TAILQ_HEAD(, entry) by_age = TAILQ_HEAD_INITIALIZER(by_age);
static struct entry* by_number[kKeys];
static long entries;

static void* filled(void* block, size_t size) {
  REQUIRE(block);
  return memset(block, 1, size);
}

SITE static void* new_node(void) { return filled(malloc(sizeof(struct entry)), sizeof(struct entry)); }
SITE static void* new_key(void) { return filled(malloc(20), 20); }
SITE static void* new_value(size_t size) { return filled(malloc(size), size); }
SITE static void reply(void) { free(filled(malloc(2000), 2000)); }

static void evict(void) {
  struct entry* oldest = TAILQ_FIRST(&by_age);
  TAILQ_REMOVE(&by_age, oldest, link);
  by_number[oldest->number] = NULL;
  free(oldest->key);
  free(oldest->value);
  free(oldest);
  entries--;
}

static void serve(void) {
  const long number = random() % (2L << random() % 20);
  struct entry* entry = by_number[number];
  if (entry) {
    TAILQ_REMOVE(&by_age, entry, link);
  } else {
    if (entries == kCapacity) evict();
    entry = by_number[number] = new_node();
    entry->number = number;
    entry->key = new_key();
    entry->value = new_value(100 + random() % 900);
    entries++;
  }
  TAILQ_INSERT_TAIL(&by_age, entry, link);
  reply();
}

int main(void) {
  srandom(getpid());
  while (entries < kCapacity) serve();
  dprintf(1, "%d\n", getpid());
  for (;; usleep(10000)) {
    for (int request = 0; request < 500; request++) serve();
  }
}
