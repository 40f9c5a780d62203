// Starts threads that each allocate one block, while timers interrupt them as often as they can.
// usage: new_threads COUNT
// build: gcc -O2 -g -fno-builtin -fno-optimize-sibling-calls -D_GNU_SOURCE -pthread {src} -o {out}
#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>
#include <time.h>

#include "site.h"

SITE static void* site_in_thread(void* unused) {
  REQUIRE(malloc(100));
  return unused;
}

static void* keep_waking(void* unused) {
  prctl(PR_SET_TIMERSLACK, 1);
  const struct timespec nap = {.tv_nsec = 50000};
  while (nanosleep(&nap, NULL) == 0) continue;
  return unused;
}

int main(int argc, char** argv) {
  REQUIRE(argc == 2);
  // A timer interrupts the processor on which it was set.
  cpu_set_t here;
  CPU_ZERO(&here);
  CPU_SET(sched_getcpu(), &here);
  REQUIRE(sched_setaffinity(0, sizeof here, &here) == 0);
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, keep_waking, NULL) == 0);
  for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
    REQUIRE(pthread_create(&thread, NULL, site_in_thread, NULL) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0);
  }
}
