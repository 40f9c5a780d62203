// Allocates known amounts, in the way that its argument names. Released answers depend on the names and the
// amounts of these functions, so add new ones and leave these as they are.
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/programs/site.h"

static void* kept[1 << 16];
static int kept_count;

SITE static void keep_orders(void) {
  for (int i = 0; i < 1000; i++) kept[kept_count++] = malloc(60);
}

SITE static void parse_requests(void) {
  for (int i = 0; i < 500; i++) free(calloc(1, 200));
}

SITE static void copy_names(void) {
  for (int i = 0; i < 10; i++) kept[kept_count++] = strdup("apple");
}

SITE static void build_report(void) {
  void* pages[8];
  for (int i = 0; i < 8; i++) pages[i] = malloc(1 << 20);
  for (int i = 0; i < 8; i++) free(pages[i]);
}

SITE static void serve_in_child(void) {
  for (int i = 0; i < 100; i++) free(kept[i]);
  for (int i = 0; i < 50; i++) kept[i] = malloc(300);
}

SITE static void import_catalog(void) {
  for (int i = 0; i < 50000; i++) {
    void* item = malloc(4000);
    if (i % 5 == 0) {
      kept[kept_count++] = item;
    } else {
      free(item);
    }
  }
}

SITE static void forget_session(void) { kept[kept_count++] = malloc(1000); }

SITE static void refresh_cache(int turn) {
  static void* cache[8];
  free(cache[turn % 8]);
  cache[turn % 8] = malloc(500);
}

SITE static char* map_table(void) {
  return mmap(NULL, 16 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

SITE static void fill_table(char* table) {
  madvise(table, 16 << 20, MADV_NOHUGEPAGE);
  for (int at = 0; at < 8 << 20; at += 4096) table[at] = 1;
}

static void stock(void) {
  keep_orders();
  parse_requests();
  copy_names();
  build_report();
}

static void forks(char* self) {
  keep_orders();
  if (fork() == 0) {
    serve_in_child();
    _exit(3);
  }
  wait(NULL);
  if (fork() == 0) execl(self, self, "stock", NULL);
  wait(NULL);
}

static void leak(void) {
  for (int turn = 0; turn < 400; turn++) {
    forget_session();
    refresh_cache(turn);
    if (turn % 100 == 0) parse_requests();
    usleep(20000);
  }
}

static void busy(void) {
  for (const time_t end = time(NULL) + 8; time(NULL) < end;) parse_requests();
}

// Each byte of input is answered with a line, once the stock has been allocated again.
static void serve(void) {
  REQUIRE(write(1, "ready\n", 6) == 6);
  for (char byte = 0; read(0, &byte, 1) == 1;) {
    stock();
    REQUIRE(write(1, "done\n", 5) == 5);
  }
}

int main(int argc, char** argv) {
  REQUIRE(argc == 2);
  if (strcmp(argv[1], "stock") == 0) stock();
  if (strcmp(argv[1], "forks") == 0) forks(argv[0]);
  if (strcmp(argv[1], "bulk") == 0) import_catalog();
  if (strcmp(argv[1], "leak") == 0) leak();
  if (strcmp(argv[1], "pages") == 0) fill_table(map_table());
  if (strcmp(argv[1], "busy") == 0) busy();
  if (strcmp(argv[1], "serve") == 0) serve();
  return 0;
}
