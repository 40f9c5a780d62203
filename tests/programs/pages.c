// Maps and touches memory past the allocator. Each line on stdin names a step, which is answered by a line.
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "site.h"

#define PAGE 4096UL
#define MIB (1UL << 20)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)
#define WRITABLE (PROT_READ | PROT_WRITE)

// The system call itself, so that no probe on libc could see it.
static inline __attribute__((always_inline)) char* raw_map(void* at, size_t size, long protection,
                                                           long flags) {
  register long fourth __asm__("r10") = flags;
  register long fifth __asm__("r8") = -1;
  register long sixth __asm__("r9") = 0;
  long result = SYS_mmap;
  __asm__ volatile("syscall"
                   : "+a"(result)
                   : "D"(at), "S"(size), "d"(protection), "r"(fourth), "r"(fifth), "r"(sixth)
                   : "rcx", "r11", "memory");
  REQUIRE(result > 0);
  return (char*)result;
}

#define MAPPER(name, protection, flags) \
  SITE char* name(void* at, size_t size) { return raw_map(at, size, protection, flags); }
MAPPER(map_holed, WRITABLE, PRIVATE)
MAPPER(map_reserved, PROT_NONE, PRIVATE)
MAPPER(map_fixed, WRITABLE, PRIVATE | MAP_FIXED)
MAPPER(map_aligned, WRITABLE, PRIVATE)
MAPPER(map_hinted, WRITABLE, PRIVATE)
MAPPER(map_shared, WRITABLE, MAP_SHARED | MAP_ANONYMOUS)
MAPPER(map_resized, WRITABLE, PRIVATE)
MAPPER(map_inherited, WRITABLE, PRIVATE)
MAPPER(map_in_child, WRITABLE, PRIVATE)
MAPPER(map_pages, WRITABLE, PRIVATE)

SITE char* remap_moved(void* old, size_t from, size_t to) { return mremap(old, from, to, MREMAP_MAYMOVE); }
SITE char* remap_shrunk(void* old, size_t from, size_t to) { return mremap(old, from, to, 0); }
SITE void grow_break(long bytes) { REQUIRE(sbrk(bytes) != (void*)-1); }

SITE void map_file(char* over) {
  const int file = open("/proc/self/exe", O_RDONLY);
  REQUIRE(mmap(over, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, file, 0) == over);
  REQUIRE(mremap(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, file, 0), PAGE, MIB, MREMAP_MAYMOVE) != MAP_FAILED);
}

SITE void fail_to_map(char* held) {
  const int file = open("/proc/self/exe", O_RDONLY);
  REQUIRE(mmap(NULL, 1UL << 50, WRITABLE, PRIVATE, -1, 0) == MAP_FAILED);
  REQUIRE(mmap(held, PAGE, WRITABLE, PRIVATE | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED);
  REQUIRE(mmap(held + 1, PAGE, WRITABLE, PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED);
  REQUIRE(mmap(held, PAGE, WRITABLE, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED);
  REQUIRE(munmap(held + 1, PAGE) != 0);
  REQUIRE(mremap(held, PAGE, 2 * PAGE, 0) == MAP_FAILED);
  REQUIRE(syscall(SYS_brk, 1UL << 50) != 1L << 50);
}

static void map_in_every_way(void) {
  char* holed = map_holed(NULL, 10 * PAGE - 1);
  REQUIRE(munmap(holed + 2 * PAGE, 3 * PAGE) == 0 && munmap(holed + 9 * PAGE, 1) == 0);
  char* reserved = map_reserved(NULL, 20 * PAGE);
  map_fixed(reserved + 4 * PAGE, 5 * PAGE);
  map_fixed(reserved + 4 * PAGE, 5 * PAGE);
  map_file(reserved + 15 * PAGE);
  fail_to_map(reserved);
  // The kernel may align these for huge pages: the unmaps match only if their addresses were right.
  for (int i = 0; i < 3; i++) REQUIRE(munmap(map_aligned(NULL, 4 * MIB) + PAGE, 4 * MIB - PAGE) == 0);
  REQUIRE(munmap(map_hinted((void*)0x200000000000, 3 * PAGE), PAGE) == 0);
  REQUIRE(remap_moved(map_shared(NULL, 2 * PAGE), 2 * PAGE, 7 * PAGE) != MAP_FAILED);
  char* resized = map_resized(NULL, 4 * PAGE);
  char* moved = remap_moved(resized, 3 * PAGE, 8 * MIB);
  REQUIRE(moved != MAP_FAILED && moved != resized && remap_shrunk(moved, 8 * MIB, MIB) == moved);
  grow_break(16 * PAGE);
  grow_break(-6 * (long)PAGE);
}

static void* map_and_unmap(void* unused) {
  for (int i = 0; i < 200; i++) REQUIRE(munmap(map_pages(NULL, 3 * PAGE) + PAGE, 2 * PAGE) == 0);
  return unused;
}

static void map_in_threads(void) {
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) REQUIRE(pthread_create(&threads[i], NULL, map_and_unmap, NULL) == 0);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

#define TOUCHER(name)                                         \
  SITE void name(volatile char* start, size_t size) {         \
    for (size_t at = 0; at < size; at += PAGE) start[at] = 1; \
  }
TOUCHER(touch_kept)
TOUCHER(touch_unmapped)
TOUCHER(touch_advised)
TOUCHER(touch_moved)
TOUCHER(touch_huge)
TOUCHER(touch_in_child)
SITE void only_read(volatile char* start, size_t size) {
  for (size_t at = 0; at < size; at += PAGE) (void)start[at];
}

static char* small_pages(size_t size) {
  char* start = map_pages(NULL, size);
  madvise(start, size, MADV_NOHUGEPAGE);
  return start;
}

static void touch_in_every_way(void) {
  char *kept = small_pages(64 * MIB), *unmapped = small_pages(8 * MIB), *advised = small_pages(8 * MIB);
  char *moved = small_pages(8 * MIB), *destination = small_pages(8 * MIB);
  touch_kept(kept, 16 * MIB);
  touch_kept(kept, 16 * MIB);
  only_read(kept + 16 * MIB, 8 * MIB);
  touch_unmapped(unmapped, 8 * MIB);
  touch_advised(advised, 8 * MIB);
  touch_moved(moved, 8 * MIB);
  REQUIRE(munmap(unmapped, 6 * MIB) == 0 && madvise(advised, 4 * MIB, MADV_DONTNEED) == 0);
  REQUIRE(mremap(moved, 8 * MIB, 8 * MIB, MREMAP_MAYMOVE | MREMAP_FIXED, destination) == destination);
  char* huge = (char*)(((size_t)map_pages(NULL, 10 * MIB) + 2 * MIB - 1) & ~(2 * MIB - 1));
  madvise(huge, 8 * MIB, MADV_HUGEPAGE);
  for (size_t at = 0; at < 8 * MIB; at += 2 * MIB) touch_huge(huge + at, 1);
}

// The child unmaps a part of what it inherited, and answers with its pid; the parent waits for its end.
static void fork_and_unmap(void) {
  char* inherited = map_inherited(NULL, 10 * PAGE);
  if (fork() != 0) {
    REQUIRE(munmap(inherited, 2 * PAGE) == 0);
    wait(NULL);
    return;
  }
  REQUIRE(munmap(inherited + PAGE, 4 * PAGE) == 0);
  map_in_child(NULL, 3 * PAGE);
  touch_in_child(small_pages(4 * MIB), 4 * MIB);
}

static void say(long number) {
  char line[32];
  REQUIRE(write(1, line, snprintf(line, sizeof line, "%ld\n", number)) > 0);
}

static long nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1000000000 + now.tv_nsec;
}

// For the benchmarks: the nanoseconds of one system call, one mmap with its munmap, or one page fault.
static void say_time_of(char what) {
  const long count = what == 'c' ? 200000 : 10000;
  char* pages = small_pages(count * PAGE);
  const long start = nanoseconds();
  for (long i = 0; i < count; i++) {
    if (what == 'c') getppid();
    if (what == 'm') munmap(map_pages(NULL, PAGE), PAGE);
    if (what == 'f') touch_kept(pages + i * PAGE, 1);
  }
  say((nanoseconds() - start) / count);
  munmap(pages, count * PAGE);
}

int main(int argc, char** argv) {
  (void)argc;
  char line[16];
  for (say(getpid()); memset(line, 0, sizeof line), read(0, line, sizeof line - 1) > 0; say(getpid())) {
    if (strcmp(line, "map\n") == 0) map_in_every_way();
    if (strcmp(line, "threads\n") == 0) map_in_threads();
    if (strcmp(line, "touch\n") == 0) touch_in_every_way();
    if (strcmp(line, "fork\n") == 0) fork_and_unmap();
    if (strcmp(line, "exec\n") == 0) execv(argv[0], argv);
    if (strncmp(line, "time ", 5) == 0) say_time_of(line[5]);
    if (strcmp(line, "exit\n") == 0) _exit(0);
  }
}
