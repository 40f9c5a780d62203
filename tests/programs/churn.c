// The worst case for an allocation profiler: nothing but malloc and free, 24 frames deep.
// Says "up", reads "THREADS MILLISECONDS", churns that long, and says "done" and each thread's processor
// time per malloc/free pair in nanoseconds.
#include <pthread.h>
#include <stdint.h>
#include <time.h>

#include "site.h"

enum { kMaxThreads = 64, kSlots = 4096, kBatch = 4096 };

static double deadline;

static double now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

SITE static long churn(void) {
  static __thread void* slots[kSlots];
  uint64_t random = 1;
  long pairs = 0;
  do {
    for (int i = 0; i < kBatch; i++) {
      random = random * 6364136223846793005ULL + 1442695040888963407ULL;
      void** slot = &slots[random >> 52];
      free(*slot);
      *slot = malloc(16 + ((random >> 32) & 127));
    }
    pairs += kBatch;
  } while (now(CLOCK_MONOTONIC) < deadline);
  return pairs;
}

SITE static long descend(int depth) { return depth > 1 ? descend(depth - 1) : churn(); }

SITE static void* work(void* pairs) {
  *(long*)pairs = descend(18);
  return NULL;
}

int main(void) {
  setlinebuf(stdout);
  puts("up");
  int threads, milliseconds;
  while (scanf("%d %d", &threads, &milliseconds) == 2 && threads <= kMaxThreads) {
    pthread_t others[kMaxThreads];
    long pairs[kMaxThreads];
    const double start = now(CLOCK_PROCESS_CPUTIME_ID);
    deadline = now(CLOCK_MONOTONIC) + milliseconds * 1e6;
    for (int i = 1; i < threads; i++) REQUIRE(pthread_create(&others[i], NULL, work, &pairs[i]) == 0);
    work(&pairs[0]);
    for (int i = 1; i < threads; i++) {
      pthread_join(others[i], NULL);
      pairs[0] += pairs[i];
    }
    printf("done %.2f\n", (now(CLOCK_PROCESS_CPUTIME_ID) - start) / (double)pairs[0]);
  }
}
