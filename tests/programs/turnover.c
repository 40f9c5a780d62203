// usage: turnover CHILDREN THREADS
// Forks children one after another, which differ only by how they are sampled. Each shares this among its
// threads: site_busy allocates 240,000 blocks of 200 bytes, of which the latest 20,000 are live, and
// site_quiet leaks 4,000 of 48.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "site.h"

enum { kCalls = 240000, kLive = 20000, kCallsPerLeak = 60, kMostThreads = 2000 };

static void* blocks[kLive];
static pthread_barrier_t barrier;
static int threads;

SITE static void* site_busy(void) { return malloc(200); }
SITE static void* site_quiet(void) { return malloc(48); }

SITE static void* work(void* number) {
  const int slots = kLive / threads;
  void** own = blocks + (long)number * slots;
  pthread_barrier_wait(&barrier);
  for (int call = 0; call < kCalls / threads; call++) {
    free(own[call % slots]);
    own[call % slots] = site_busy();
    if (call % kCallsPerLeak == 0) site_quiet();
  }
  pthread_barrier_wait(&barrier);
  for (int slot = 0; slot < slots; slot++) free(own[slot]);
  return NULL;
}

int main(int count, char** arguments) {
  REQUIRE(count == 3 && (threads = atoi(arguments[2])) <= kMostThreads);
  for (int children = atoi(arguments[1]); children > 0; children--) {
    if (fork() != 0) {
      int status = 0;
      REQUIRE(wait(&status) > 0 && status == 0);
      continue;
    }
    static pthread_t started[kMostThreads];
    pthread_barrier_init(&barrier, NULL, threads);
    for (long at = 0; at < threads; at++) REQUIRE(pthread_create(&started[at], NULL, work, (void*)at) == 0);
    for (int at = 0; at < threads; at++) pthread_join(started[at], NULL);
    _exit(0);
  }
}
