// An extension for PostgreSQL 15 whose one function leaks into the context that lasts as long as the backend.
// It declares the little that it needs, since the package with the server's headers brings a compiler with
// it.
// build: gcc -O2 -g -Wall -Werror -shared -fPIC {src} -o {out}.so
#include <stdint.h>
#include <string.h>

extern void *CurrentMemoryContext, *TopMemoryContext;
void* palloc(size_t size);

const void* Pg_magic_func(void) {
  static const struct {
    int size, version, max_arguments, max_index_keys, name_length, float8_by_value;
    char abi[32];
  } magic = {sizeof magic, 1500, 100, 32, 64, 1, "PostgreSQL"};
  return &magic;
}

const int* pg_finfo_remember_plan(void) {
  static const int calling_convention = 1;
  return &calling_convention;
}

uintptr_t remember_plan(void* call) {
  void* before = CurrentMemoryContext;
  CurrentMemoryContext = TopMemoryContext;
  char* plan = palloc(1000);  // The leak.
  memset(plan, 1, 1000);
  CurrentMemoryContext = before;
  return call != NULL;
}
