// Calls whichever of the newer allocators' functions the process has. It prints the blocks and bytes that
// site_kept has kept, and the blocks that site_freed has freed. Given an argument, it calls mi_reallocarr
// too.
#include <dlfcn.h>

#include "site.h"

typedef void* (*Function)(size_t, size_t, size_t, size_t);

enum { kSize = 64 };
static size_t kept, freed, answer;

static Function find(const char* name) { return (Function)dlsym(RTLD_DEFAULT, name); }

SITE void* site_kept(Function function, size_t first, size_t second, size_t third) {
  void* block = function(first, second, third, (size_t)&answer);
  REQUIRE(block);
  kept++;
  return block;
}

static void keep(const char* name, size_t first, size_t second, size_t third) {
  const Function function = find(name);
  if (function) site_kept(function, first, second, third);
}

SITE void site_freed(Function function, size_t second, size_t third) {
  function((size_t)malloc(kSize), second, third, 0);
  freed++;
}

static void release(const char* name, size_t second, size_t third) {
  const Function function = find(name);
  if (function) site_freed(function, second, third);
}

static void use_mimalloc(void) {
  const size_t out = (size_t)&answer;
  keep("mi_umalloc", kSize, out, 0);
  keep("mi_umalloc_small", kSize, out, 0);
  keep("mi_uzalloc_small", kSize, out, 0);
  keep("mi_ucalloc", 2, kSize / 2, out);
  keep("mi_umalloc_aligned", kSize, 256, out);
  keep("mi_uzalloc_aligned", kSize, 256, out);
  keep("mi_urealloc", 0, kSize, out);
  keep("mi_heap_zalloc_small", (size_t)find("mi_heap_new")(0, 0, 0, 0), kSize, 0);
  const Function default_heap = find("mi_theap_get_default");
  const size_t heap = default_heap ? (size_t)default_heap(0, 0, 0, 0) : 0;
  keep("mi_theap_malloc", heap, kSize, 0);
  keep("mi_theap_malloc_small", heap, kSize, 0);
  keep("mi_theap_zalloc", heap, kSize, 0);
  keep("mi_theap_zalloc_small", heap, kSize, 0);
  keep("mi_theap_calloc", heap, 2, kSize / 2);
  keep("mi_theap_malloc_aligned", heap, kSize, 256);
  keep("mi_theap_zalloc_aligned", heap, kSize, 256);
  keep("mi_theap_realloc", heap, 0, kSize);
  keep("mi_theap_rezalloc", heap, 0, kSize);
  keep("mi_theap_alloc_new", heap, kSize, 0);
  keep("mi_theap_alloc_new_nothrow", heap, kSize, 0);
  keep("mi_theap_alloc_new_n", heap, 2, kSize / 2);
  release("mi_ufree", out, 0);
  release("mi_cfree", 0, 0);
  release("mi_free_small", 0, 0);
  release("mi_free_small_nonnull", 0, 0);
  release("mi_free_small_local", 0, 0);
  release("mi_free_small_local_nonnull", 0, 0);
}

int main(int count, char** arguments) {
  (void)arguments;
  keep("malloc", kSize, 0, 0);
  keep("aligned_alloc", kSize, kSize, 0);
  keep("memalign", 256, kSize, 0);
  if (!find("mallocx")) keep("__libc_memalign", 256, kSize, 0);  // jemalloc leaves it to glibc.
  keep("reallocarray", 0, 2, kSize / 2);
  keep("tc_new_aligned", kSize, 256, 0);
  release("free", 0, 0);
  release("free_sized", kSize, 0);
  release("free_aligned_sized", 16, kSize);
  release("tc_free_aligned_sized", 16, kSize);
  if (find("mi_heap_new")) use_mimalloc();
  void* array = NULL;
  if (count > 1) find("mi_reallocarr")((size_t)&array, 2, kSize, 0);
  printf("%zu %zu %zu\n", kept, kept * kSize, freed);
}
