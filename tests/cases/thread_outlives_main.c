// The main thread exits first. Another allocates, then execs and so takes over the process's id.
// only: auto
// expect: site_main_thread alloc_objects=1 alloc_space=100 inuse_objects=0
// expect: site_survivor alloc_objects=1 alloc_space=200 inuse_objects=1
// expect: site_second_image alloc_objects=1 alloc_space=300 inuse_objects=1
// stack: site_survivor survive
// stack: site_second_image main
#include <pthread.h>
#include <unistd.h>

#include "../programs/site.h"

static pthread_t main_thread;
static void* block;

SITE void site_main_thread(void) { block = malloc(100); }
SITE void site_survivor(void) { REQUIRE(malloc(200)); }
SITE void site_second_image(void) { REQUIRE(malloc(300)); }

SITE void* survive(void* path) {
  REQUIRE(pthread_join(main_thread, NULL) == 0);
  site_survivor();
  free(block);
  REQUIRE(execl(path, path, "again", (char*)NULL) == 0);
  return NULL;
}

int main(int argc, char** argv) {
  if (argc > 1) return site_second_image(), 0;
  site_main_thread();
  main_thread = pthread_self();
  pthread_t survivor;
  REQUIRE(pthread_create(&survivor, NULL, survive, argv[0]) == 0);
  pthread_exit(NULL);
}
