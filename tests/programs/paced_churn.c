// Churn with arithmetic between the pairs. Says "up", reads "STEPS MILLISECONDS", runs that long, and says
// "done", by how many percent it was slowed, and the bytes that it allocated. It times short batches, and
// takes the pace of the quicker ones for its own.
#include <stdint.h>
#include <time.h>

#include "site.h"

enum { kMaxBatches = 1 << 22, kSlots = 4096 };
static float batches[kMaxBatches];
static void* slots[kSlots];
static uint64_t state = 1;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

SITE static double batch(int pairs, int steps) {
  double bytes = 0;
  for (int pair = 0; pair < pairs; pair++) {
    for (int step = 0; step <= steps; step++) state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    const size_t size = 16 + ((state >> 32) & 127);
    free(slots[state >> 52]);
    slots[state >> 52] = malloc(size);
    bytes += (double)size;
  }
  return bytes;
}

// The time that batches took beyond the usual, counting only those that took clearly longer.
static double excess(long count) {
  double usual = batches[0], total = 0;
  for (long i = 0; i < count; i++) {
    if (batches[i] > 1.25 * usual) total += batches[i] - usual;
    usual *= batches[i] > usual ? 1.0001 : 0.999;
  }
  return total;
}

int main(void) {
  setlinebuf(stdout);
  puts("up");
  int steps, milliseconds;
  while (scanf("%d %d", &steps, &milliseconds) == 2) {
    const double start = now();
    double bytes = 0, last = start;
    long count = 0;
    for (; count < kMaxBatches && last < start + milliseconds * 1e6; count++) {
      bytes += batch(steps > 100 ? 16 : 512, steps);
      const double time = now();
      batches[count] = (float)(time - last);
      last = time;
    }
    const double lost = excess(count);
    printf("done %.2f %.0f\n", 100 * lost / (last - start - lost), bytes);
  }
}
