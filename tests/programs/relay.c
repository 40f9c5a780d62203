// Threads that come and go: each starts the next and ends. Says "up"; after a line of input, the next
// hundred threads each keep a block, and it says "done".
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

#include "site.h"

static atomic_int wanted;
static sem_t finished;

SITE void site_runner(void) { REQUIRE(malloc(100)); }

static void* run_leg(void* unused) {
  usleep(200);
  if (wanted > 0) {
    site_runner();
    if (--wanted == 0) sem_post(&finished);
  }
  pthread_t next;
  REQUIRE(pthread_create(&next, NULL, run_leg, NULL) == 0 && pthread_detach(next) == 0);
  return unused;
}

int main(void) {
  setlinebuf(stdout);
  sem_init(&finished, 0, 0);
  run_leg(NULL);
  for (puts("up"); getchar() != EOF; puts("done")) {
    wanted = 100;
    sem_wait(&finished);
  }
}
