// Makes one kind of memory the largest part of its RSS. The first argument names the kind, and with a second
// it follows the advice for that kind from the start. It works at the first line of its input, and at the
// second does what gives memory back. It prints a line before and after each.
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "site.h"

enum { kBytes = 32 << 20, kThreads = 8 };

static int is_cured;
void *blocks[1 << 19], *survivors[1 << 13];
char table[kBytes];
static char* mapping;
static pthread_barrier_t done;

static void* filled(size_t size) { return memset(malloc(size), 1, size); }

static void use_and_free(void** list, int count, size_t size) {
  for (int at = 0; at < count; at++) list[at] = filled(size);
  if (list == blocks) survivors[0] = filled(5000);  // It keeps the top of the heap in place.
  for (int at = 0; at < count; at++) free(list[at]);
}

static void run_threads(void* (*work)(void*), int count) {
  pthread_barrier_init(&done, NULL, count + 1);
  pthread_t thread;
  for (int at = 0; at < count; at++) REQUIRE(pthread_create(&thread, NULL, work, NULL) == 0);
  pthread_barrier_wait(&done);
}

static void* stay(void* unused) {
  pthread_barrier_wait(&done);
  for (;;) pause();
  return unused;
}

static void fast_bins(void) { use_and_free(blocks, 300000, 100); }
static void free_pages(void) { use_and_free(blocks, 4096, 8192); }

static void fragments(void) {
  for (int at = 0; is_cured && at < 8192; at++) survivors[at] = filled(48);
  for (int at = 0; at < 8192; at++) {
    blocks[at] = filled(4000);
    if (!is_cured) survivors[at] = filled(48);
  }
  for (int at = 0; at < 8192; at++) free(blocks[at]);
}

static void* use_own_arena(void* unused) {
  void* own[500];
  use_and_free(own, 500, 8000);
  return stay(unused);
}

static void thread_tops(void) {
  free(malloc(30 << 20));  // One large buffer raises glibc's threshold for trimming, as in most servers.
  run_threads(use_own_arena, kThreads);
}

static void* fill_own_cache(void* unused) {
  void* own[7];
  for (size_t size = 24; size <= 1032; size += 16) use_and_free(own, 7, size);
  return stay(unused);
}

static void thread_caches(void) { run_threads(fill_own_cache, 64); }

SITE static void use_stack(size_t bytes) {
  char frame[bytes];
  explicit_bzero(frame, bytes);
}

static void* use_own_stack(void* unused) {
  use_stack(1 << 20);
  return stay(unused);
}

static void* end_at_once(void* unused) { return unused; }

static void deep_stack(void) { use_stack(is_cured ? 1 << 16 : 6 << 20); }
static void many_threads(void) { run_threads(use_own_stack, is_cured ? 2 : 16); }

static void ended_threads(void) {
  for (int at = 0; at < 1500; at++) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, end_at_once, NULL) == 0 &&
            (!is_cured || pthread_join(thread, NULL) == 0));
  }
}

SITE static char* map_filled(int flags, int file) {
  return memset(mmap(NULL, kBytes, PROT_READ | PROT_WRITE, flags, file, 0), 1, kBytes);
}

static void direct(void) { mapping = map_filled(MAP_PRIVATE | MAP_ANONYMOUS, -1); }
static void lazily_freed(void) {
  REQUIRE(madvise(mapping = map_filled(MAP_PRIVATE | MAP_ANONYMOUS, -1), kBytes, MADV_FREE) == 0);
}

// In the working folder.
static void file(void) {
  const int descriptor = open(".", O_TMPFILE | O_RDWR, 0600);
  REQUIRE(ftruncate(descriptor, kBytes) == 0);
  REQUIRE(msync(mapping = map_filled(MAP_SHARED, descriptor), kBytes, MS_SYNC) == 0);
}

SITE static void shared_anonymous(void) {
  memset(mmap(NULL, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), 1, kBytes);
}

SITE static void shared_memfd(void) {
  const int descriptor = memfd_create("frame", 0);
  REQUIRE(ftruncate(descriptor, kBytes) == 0);
  memset(mmap(NULL, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0), 1, kBytes);
}

SITE static void shared_system_v(void) {
  const int id = shmget(IPC_PRIVATE, kBytes, 0600);
  void* detached = shmat(id, NULL, 0);
  REQUIRE(shmctl(id, IPC_RMID, NULL) == 0);
  memset(shmat(id, NULL, 0), 1, kBytes);
  REQUIRE(shmdt(detached) == 0);
}

static void shared(void) {
  shared_anonymous();
  shared_memfd();
  shared_system_v();
}

static void globals(void) { memset(table, 1, kBytes); }

SITE static void tiny(void) {
  for (int at = 0; at < 1 << 17; at++) blocks[at] = malloc(1);
}

static void live(void) {
  for (int at = 0; at < 4096; at++) blocks[at] = filled(8192);
}

// MADV_PAGEOUT does to a range what a shortage of memory would.
static void give_back(void) {
  int (*control)(const char*, void*, size_t*, void*, size_t) = dlsym(RTLD_DEFAULT, "mallctl");
  if (mapping != NULL) {
    REQUIRE(madvise(mapping, kBytes, MADV_PAGEOUT) == 0);
  } else if (control != NULL) {
    REQUIRE(control("arena.4096.purge", NULL, NULL, NULL, 0) == 0);
  } else {
    malloc_trim(0);
  }
}

static void step(void) {
  char byte = 0;
  if (write(1, "\n", 1) != 1 || read(0, &byte, 1) != 1) _exit(0);
}

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    void (*work)(void);
  } kKinds[] = {{"fast_bins", fast_bins},
                {"free_pages", free_pages},
                {"fragments", fragments},
                {"thread_tops", thread_tops},
                {"thread_caches", thread_caches},
                {"deep_stack", deep_stack},
                {"many_threads", many_threads},
                {"ended_threads", ended_threads},
                {"direct", direct},
                {"lazily_freed", lazily_freed},
                {"file", file},
                {"shared", shared},
                {"globals", globals},
                {"tiny", tiny},
                {"live", live}};
  is_cured = argc > 2;
  step();
  for (size_t at = 0; at < sizeof kKinds / sizeof *kKinds; at++) {
    if (strcmp(argv[1], kKinds[at].name) == 0) kKinds[at].work();
  }
  step();
  give_back();
  step();
}
