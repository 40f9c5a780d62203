// Eight threads start together and each keep 50,000 blocks from the same function.
// Every thread uses its own size: 16, 24, ... 72 bytes.
// build: gcc -O2 -g -fno-builtin -pthread {src} -o {out}
// host-only: too many allocations for an emulated processor
// expect: site_shared_by_threads alloc_objects=400000 alloc_space=17600000 inuse_objects=400000 inuse_space=17600000
// stack: site_shared_by_threads worker
#include <pthread.h>
#include <stdlib.h>
#define SITE __attribute__((noinline, noipa))

enum { THREADS = 8, BLOCKS = 50000 };
static pthread_barrier_t start;

SITE int site_shared_by_threads(size_t size) { return malloc(size) != NULL; }

SITE void* worker(void* size) {
  pthread_barrier_wait(&start);
  for (int i = 0; i < BLOCKS; i++)
    if (!site_shared_by_threads((size_t)size)) exit(1);
  return NULL;
}

int main(void) {
  pthread_t threads[THREADS];
  pthread_barrier_init(&start, NULL, THREADS);
  for (size_t i = 0; i < THREADS; i++)
    if (pthread_create(&threads[i], NULL, worker, (void*)(16 + 8 * i))) return 2;
  for (int i = 0; i < THREADS; i++)
    if (pthread_join(threads[i], NULL)) return 3;
  return 0;
}
