// A small leak beside heavy churn. usage: slow_leak SECONDS CHURN_BYTES LEAKS [plain|wrapper|deeper [CALLS]]
// Every 10 ms it allocates and frees CALLS blocks of CHURN_BYTES, by default 5 MB of them, and leaks LEAKS
// blocks of 48 bytes. With "wrapper" both call malloc through one function, and with "deeper" the leak does
// so from further down the stack. If LEAKS is 0, it takes a character from its input every 10 ms: it echoes a
// newline, and leaks for any other.
#include <poll.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "site.h"

SITE static void* xmalloc(size_t size) {
  void* block = malloc(size);
  REQUIRE(block);
  return block;
}

static int is_wrapped;

SITE static void churn(size_t size) { free(is_wrapped ? xmalloc(size) : malloc(size)); }
SITE static void leak(void) { memset(is_wrapped ? xmalloc(48) : malloc(48), 1, 48); }
SITE static void deeper(void) { leak(); }

static int leaks_asked_for(void) {
  struct pollfd input = {.fd = 0, .events = POLLIN};
  char order = 0;
  if (poll(&input, 1, 0) <= 0 || read(0, &order, 1) != 1) return 0;
  if (order == '\n') REQUIRE(write(1, &order, 1) == 1);
  return order != '\n';
}

int main(int count, char** arguments) {
  REQUIRE(count >= 4 && atoi(arguments[2]) > 0);
  const char* way = count > 4 ? arguments[4] : "plain";
  is_wrapped = strcmp(way, "plain") != 0;
  void (*const lose)(void) = strcmp(way, "deeper") == 0 ? deeper : leak;
  const int size = atoi(arguments[2]), leaks = atoi(arguments[3]);
  const int calls = count > 5 ? atoi(arguments[5]) : 5000000 / size;
  struct timespec next;
  clock_gettime(CLOCK_MONOTONIC, &next);
  for (int ticks = 100 * atoi(arguments[1]); ticks > 0; ticks--) {
    for (int call = 0; call < calls; call++) churn(size);
    for (int left = leaks > 0 ? leaks : leaks_asked_for(); left > 0; left--) lose();
    next.tv_nsec += 10000000;
    next.tv_sec += next.tv_nsec / 1000000000;
    next.tv_nsec %= 1000000000;
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
  }
}
