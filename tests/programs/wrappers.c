// Allocates through wrappers of many shapes, none of which a list names, and through functions that only look
// like wrappers. Every block belongs to the function whose name begins with site_.
// build: gcc -O2 -g -Wl,--build-id {src} -o {out}
// build: gcc -O0 -g {src} -o {out}_unoptimised
// build: clang-19 -O2 -g {src} -o {out}_clang
// build: objcopy --strip-all {out} {out}_stripped
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A compiler may neither inline a weak function nor assume anything of it, and the rest of its work is as
// usual.
#define FUNCTION __attribute__((weak, noinline))

static void* volatile kept;
static volatile size_t total;
void* (*hook)(size_t) = malloc;

FUNCTION void* grab(size_t size) {
  void* block = malloc(size);
  if (!block) abort();
  return block;
}
FUNCTION void site_checked(void) { kept = grab(1001); }

FUNCTION void* take(const char* tag, size_t size) {
  size_t* header = malloc(size + 16);
  if (!header) return NULL;
  header[0] = size;
  header[1] = (size_t)tag;
  total += size;
  return memset(header + 2, 1, size);
}
FUNCTION void site_header(void) { kept = take("tag", 1002 - 16); }

FUNCTION size_t round_up(size_t size) { return (size + 1) & ~(size_t)1; }
FUNCTION void* take_array(int count, int size) {
  void* block = grab(round_up((size_t)count * size));
  total++;
  return block;
}
FUNCTION void site_array(void) { kept = take_array(4, 251); }

FUNCTION void* resize(void* old, size_t size) {
  void* block = realloc(old, size);
  if (!block) abort();
  return block;
}
FUNCTION void site_resize(void) { kept = resize(NULL, 1005); }

FUNCTION void* take_aligned(size_t size) {
  void* block;
  return posix_memalign(&block, 64, size) == 0 ? block : NULL;
}
FUNCTION void site_aligned(void) { kept = take_aligned(1006); }

FUNCTION void* take_by_hook(size_t size) {
  void* block = hook(size);
  if (!block) abort();
  return block;
}
FUNCTION void site_hook(void) { kept = take_by_hook(1007); }

static inline __attribute__((always_inline)) void* take_inline(size_t size) { return calloc(1, size); }
FUNCTION void site_inlined(void) { kept = take_inline(1008); }

struct pool {
  char *next, *end;
};
FUNCTION void* carve(struct pool* pool, size_t size) {
  char* block = malloc(1009);
  pool->next = block + size;
  pool->end = block + 1009;
  return block;
}
FUNCTION void* site_carved(struct pool* pool) {
  long* item = carve(pool, 24);
  *item = 1;
  return item;
}

FUNCTION void refill(struct pool* pool) {
  pool->next = malloc(1010);
  pool->end = pool->next + 1010;
}
FUNCTION void* pool_alloc(struct pool* pool, size_t size) {
  if ((size_t)(pool->end - pool->next) < size) refill(pool);
  char* block = pool->next;
  pool->next += size;
  return block;
}
FUNCTION void site_pool(void) { kept = pool_alloc(&(struct pool){0}, 24); }

// It takes a size, and ends with the block in the register for results, but returns nothing.
FUNCTION void site_keeps(size_t size) { kept = malloc(size); }

// It returns the block, whose size is its own.
FUNCTION long* site_constructs(long first, long second) {
  long* pair = malloc(1012);
  pair[0] = first;
  pair[1] = second;
  return pair;
}

// It hands the size on, but returns something else.
FUNCTION void** site_table(size_t size) {
  static void* table[1];
  table[0] = grab(size);
  return table;
}

// Five functions call each of these three. The first two serve them, and the last keeps its blocks for
// itself.
FUNCTION long* new_cell(void) {
  long* cell = malloc(100);
  *cell = 1;
  return cell;
}
FUNCTION void extend(struct pool* text, size_t more) {
  char* larger = realloc(text->next, text->end - text->next + more);
  if (larger) text->next = larger;
}
FUNCTION void site_remembers(size_t size) { kept = malloc(size); }

#define CALLER(number)                      \
  FUNCTION void site_caller##number(void) { \
    static struct pool text;                \
    kept = new_cell();                      \
    extend(&text, 2000 + (number));         \
    site_remembers(203);                    \
    total++;                                \
  }
CALLER(1)
CALLER(2)
CALLER(3)
CALLER(4)
CALLER(5)

int main(int argc, char** argv) {
  site_checked();
  site_header();
  site_array();
  site_resize();
  site_aligned();
  site_hook();
  site_inlined();
  kept = site_carved(&(struct pool){0});
  site_pool();
  site_keeps(1011);
  kept = site_constructs(argc, (long)argv);
  kept = site_table(1013);
  site_caller1();
  if (argc > 1) _exit(0);
  site_caller2();
  site_caller3();
  site_caller4();
  site_caller5();
  _exit(0);
}
