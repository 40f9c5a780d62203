// Forks 20 times while two threads allocate. Their blocks count once, however many children hold them.
// only: auto
// expect: site_thread alloc_objects=2000 alloc_space=100000 inuse_objects=2000 inuse_space=100000
// expect: site_child alloc_objects=20 alloc_space=1400 inuse_objects=20 inuse_space=1400
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../programs/site.h"

enum { kForks = 20, kThreads = 2 };
static sem_t burst;

SITE void site_thread(void) { REQUIRE(malloc(50)); }
SITE void site_child(void) { REQUIRE(malloc(70)); }

static void* allocate(void* unused) {
  for (int round = 0; round < kForks; round++) {
    sem_wait(&burst);
    for (int i = 0; i < 50; i++) site_thread();
  }
  return unused;
}

int main(void) {
  pthread_t threads[kThreads];
  sem_init(&burst, 0, 0);
  for (int i = 0; i < kThreads; i++) REQUIRE(pthread_create(&threads[i], NULL, allocate, NULL) == 0);
  for (int round = 0; round < kForks; round++) {
    for (int i = 0; i < kThreads; i++) sem_post(&burst);
    const pid_t child = fork();
    if (child == 0) {
      site_child();
      _exit(0);
    }
    int status;
    REQUIRE(waitpid(child, &status, WUNTRACED) == child && status == 0);
  }
  for (int i = 0; i < kThreads; i++) pthread_join(threads[i], NULL);
}
