// A large buffer on the stack that was never written has no pages behind it. The frames above it are there.
// expect: site_below_hole alloc_objects=1 alloc_space=100
// stack: site_below_hole with_hole worker
#include <pthread.h>

#include "../programs/site.h"

SITE void site_below_hole(const char* buffer) { REQUIRE(buffer && malloc(100)); }

SITE void with_hole(void) {
  char buffer[40 << 10];
  buffer[0] = 0;
  site_below_hole(buffer);
}

SITE void* worker(void* unused) {
  with_hole();
  return unused;
}

int main(void) {
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, worker, NULL) == 0 && pthread_join(thread, NULL) == 0);
}
