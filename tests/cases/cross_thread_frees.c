// One thread allocates and another frees, all but every tenth block, while addresses are reused.
// mallocs: mimalloc
// expect: site_producer alloc_objects=3000 alloc_space=600000 inuse_objects=300 inuse_space=60000
// stack: site_producer main
#include <pthread.h>
#include <unistd.h>

#include "../programs/site.h"

enum { kBlocks = 3000 };
static int queue[2];

SITE void* site_producer(void) { return malloc(200); }

static void* consume(void* unused) {
  for (int i = 0; i < kBlocks; i++) {
    void* block;
    REQUIRE(read(queue[0], (void*)&block, sizeof block) == sizeof block);
    if (i % 10) free(block);
  }
  return unused;
}

int main(void) {
  pthread_t consumer;
  REQUIRE(pipe(queue) == 0 && pthread_create(&consumer, NULL, consume, NULL) == 0);
  for (int i = 0; i < kBlocks; i++) {
    void* block = site_producer();
    REQUIRE(write(queue[1], (void*)&block, sizeof block) == sizeof block);
  }
  pthread_join(consumer, NULL);
}
