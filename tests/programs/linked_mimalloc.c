// Debian has no archive of mimalloc, so this stands in for one that is linked in beside glibc's malloc. It
// has mimalloc's names, and calls between them as a build without inlining does.
// build: gcc -O2 -g -fno-builtin -fno-optimize-sibling-calls {src} -o {out}
// build: gcc -O2 -g -fno-builtin -static {src} -o {out}_static
#include "site.h"

static char arena[1 << 25];
static size_t used;
static void* volatile last;

SITE void* _mi_malloc_generic(void* heap, size_t size) { return (char*)heap + (used += size); }
SITE void* mi_heap_malloc(void* heap, size_t size) { return _mi_malloc_generic(heap, size); }
SITE void* mi_malloc(size_t size) { return mi_heap_malloc(arena, size); }
// As from 3.5.2. These count in words, and their fast path calls nothing.
SITE void* mi_wmalloc_small(size_t words) { return arena + (used += words * 8); }
SITE void* mi_wzalloc_small(size_t words) { return arena + (used += words * 8); }
SITE void* mi_theap_wmalloc_small(void* heap, size_t words) { return (char*)heap + (used += words * 8); }
SITE void* mi_theap_wzalloc_small(void* heap, size_t words) { return (char*)heap + (used += words * 8); }
SITE void mi_free(void* block) { last = block; }

SITE void site_linked(int is_kept) {
  last = mi_malloc(1000);
  if (!is_kept) mi_free(last);
  last = NULL;
}

SITE void site_glibc(void) { last = malloc(1 << 20); }

SITE void site_words(void) {
  last = mi_wmalloc_small(1);
  last = mi_wzalloc_small(2);
  last = mi_theap_wmalloc_small(arena, 4);
  last = mi_theap_wzalloc_small(arena, 8);
  last = NULL;
}

// With an argument, it makes only the calls that count in words.
int main(int argc, char** argv) {
  (void)argv;
  if (argc > 1) {
    site_words();
    return 0;
  }
  for (int i = 0; i < 20000; i++) site_linked(i % 2);
  site_glibc();
  return 0;
}
