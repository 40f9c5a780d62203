// Samples its own pool and says so through the otel_memory probes, while their semaphores are raised.
// It greets with its pid, works when it reads a line, answers "ok", and ends with its input.
// build: gcc -O2 -g {src} -o {out}
// build: gcc -O0 -g {src} -o {out}_unoptimised
#include <unistd.h>

#include "site.h"

#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>

__attribute__((section(".probes"))) volatile unsigned short otel_memory_alloc_semaphore,
    otel_memory_free_semaphore;
static char pool[1 << 16];

// Each sample stands for eight blocks.
SITE void site_pool(char* block, unsigned long size) {
  const unsigned long weighted = 8 * size;
  if (otel_memory_alloc_semaphore) DTRACE_PROBE3(otel_memory, alloc, block, size, weighted);
}

SITE void site_constant(char* block) { DTRACE_PROBE3(otel_memory, alloc, block, 100, 300); }

SITE void release(char* block) {
  if (otel_memory_free_semaphore) DTRACE_PROBE1(otel_memory, free, block);
}

int main(void) {
  dprintf(1, "%d\n", getpid());
  char line[64];
  REQUIRE(read(0, line, sizeof line) >= 0);
  for (int i = 0; i < 10; i++) site_pool(pool + 64 * i, 64);
  for (int i = 0; i < 4; i++) release(pool + 64 * i);
  for (int i = 0; i < 2; i++) site_constant(pool + 1024 + 100 * i);
  dprintf(1, "ok\n");
  while (read(0, line, sizeof line) > 0) continue;
}
