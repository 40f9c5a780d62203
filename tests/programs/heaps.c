// Builds a heap whose contents are known, prints figures about it on one line, and waits for the end of its
// input. The first argument names one of the functions in main's table, and the second is a count.
// build: gcc -O2 -g -Wall -Werror -fno-builtin -pthread -D_GNU_SOURCE {src} -o {out}
// build: gcc -O2 -s -static -fno-builtin -pthread -D_GNU_SOURCE {src} -o {out}_static
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "site.h"

enum { kThreads = 4, kSlots = 1 << 16 };

struct node {
  struct node* links[2];
};

// jemalloc has this, if it is preloaded.
__attribute__((weak)) int mallctl(const char*, void*, size_t*, void*, size_t);

static long count;
void* slots[kSlots];
static pthread_barrier_t ready;

static uint64_t next_random(uint64_t* state) {
  *state = *state * 6364136223846793005 + 1442695040888963407;
  return *state >> 33;
}

static void start(void* (*work)(void*), intptr_t number) {
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, work, (void*)number) == 0 && pthread_detach(thread) == 0);
}

static void* idle(void) {
  pthread_barrier_wait(&ready);
  for (;;) pause();
  return NULL;
}

// The allocator's own count of the bytes in use.
static size_t own_count(void) {
  if (mallctl != NULL) {
    size_t value = 1, size = sizeof value;
    mallctl("epoch", NULL, NULL, &value, size);
    REQUIRE(mallctl("stats.allocated", &value, &size, NULL, 0) == 0);
    return value;
  }
#if __GLIBC_PREREQ(2, 33)
  const struct mallinfo2 counts = mallinfo2();
#else
  const struct mallinfo counts = mallinfo();
#endif
  return counts.uordblks + counts.hblkhd;
}

static void* fill_slots(void* number) {
  uint64_t state = (uintptr_t)number;
  for (long at = (intptr_t)number; at < count; at += kThreads) {
    const size_t size = 1 + next_random(&state) % (at % 1000 < 4 ? 600000 : at % 5 == 0 ? 3000 : 120);
    slots[at] = at % 7 == 3 ? memalign(64 << at % 8, size) : malloc(size);
    if (at % 11 == 5) slots[at] = realloc(slots[at], size * 2);
    memset(slots[at], 1, size < 3000 ? size : 3000);
  }
  for (long at = (intptr_t)number; at < count; at += kThreads) {
    if (next_random(&state) % 3 != 0) continue;
    free(slots[at]);
    slots[at] = NULL;
  }
  return number == 0 ? NULL : idle();
}

// Blocks of every kind, in several arenas, with some in each kind of free list. Nothing is lost. Prints the
// blocks that it holds, their usable bytes, and the allocator's count.
static void mixed(void) {
  REQUIRE(count <= kSlots);
  pthread_barrier_init(&ready, NULL, kThreads);
  for (int number = 1; number < kThreads; number++) start(fill_slots, number);
  fill_slots(0);
  pthread_barrier_wait(&ready);
  size_t blocks = 0, bytes = 0;
  for (long at = 0; at < count; at++) {
    blocks += slots[at] != NULL;
    bytes += slots[at] != NULL ? malloc_usable_size(slots[at]) : 0;
  }
  printf("%zu %zu %zu\n", blocks, bytes, own_count());
}

static size_t lost_bytes, lost_room;

// The room is what the allocator counts, which for glibc includes a header.
static void* note_lost(void* block, size_t size) {
  lost_bytes += size;
  lost_room += malloc_usable_size(block) + (mallctl == NULL ? 8 : 0);
  return block;
}

// Only the smallest are kept.
static void* new_node(size_t size) { return size > 88 ? note_lost(calloc(1, size), size) : calloc(1, size); }

SITE static struct node* make_tree(size_t size, int depth) {
  struct node* root = new_node(size);
  for (int side = 0; side < 2 && depth > 1; side++) root->links[side] = make_tree(size, depth - 1);
  return root;
}

SITE static struct node* make_list(size_t size, int is_ring) {
  struct node *last = new_node(size), *first = last;
  for (int length = 1; length < 10; length++) {
    struct node* added = new_node(size);
    added->links[0] = first;
    first = added;
  }
  if (is_ring) last->links[0] = first;
  return first;
}

// Each round loses a block of 1,000 bytes, a list of ten of 200, a ring of ten of 312, a tree of seven of
// 440, and a block of 600 that was in an array. It keeps a list of ten of 88. Prints the bytes that it lost,
// as asked for and as given.
static void lose(void) {
  REQUIRE(count <= kSlots);
  void** array = malloc(count * sizeof *array);
  for (long round = 0; round < count; round++) {
    snprintf(new_node(1000), 1000, "a secret\033[2J %ld", round);
    make_list(200, 0);
    make_list(312, 1);
    make_tree(440, 3);
    array[round] = new_node(600);
    slots[round] = make_list(88, 0);
  }
  free(array);
  printf("%zu %zu\n", lost_bytes, lost_room);
}

// Loses a tenth of its records, amid blocks that come and go. Like most programs it writes only part of each
// block, so old pointers stay in the rest. Prints what lose() does.
static void lose_in_churn(void) {
  enum { kLive = 8192 };
  uint64_t state = 1;
  for (long round = 0; round < count; round++) {
    struct record {
      char* text;
      size_t size;
    }** slot = (struct record**)&slots[next_random(&state) % kLive];
    if (*slot != NULL && next_random(&state) % 10 == 0) {
      note_lost(*slot, (*slot)->size);
      note_lost((*slot)->text, 0);
    } else if (*slot != NULL) {
      free((*slot)->text);
      free(*slot);
    }
    const size_t size = sizeof **slot + next_random(&state) % 200, length = 2 + next_random(&state) % 1500;
    *slot = malloc(size);
    **slot = (struct record){memset(malloc(length), 'x', length / 2), size + length};
  }
  printf("%zu %zu\n", lost_bytes, lost_room);
}

static __thread void* volatile of_thread;
char* interior;
uintptr_t tagged;

// Leaves no copy of a pointer where a call has had its frame.
SITE static void wipe_stack(void) {
  volatile char below[8192];
  for (size_t at = 0; at < sizeof below; at++) below[at] = 0;
}

static void* hold_on_stack(void* unused) {
  void* volatile local = calloc(1, 1 << 14);
  of_thread = calloc(1, 1 << 15);
  idle();
  return local == NULL ? unused : NULL;
}

SITE static uintptr_t disguised_block(void) { return ~(uintptr_t)calloc(1, 1 << 16); }

static void* hold_in_register(void* unused) {
  const uintptr_t disguised = disguised_block();
  pthread_barrier_wait(&ready);
  wipe_stack();
  __asm__ volatile("mov %0, %%r12; not %%r12; 1: mov $34, %%eax; syscall; jmp 1b"
                   :
                   : "r"(disguised)
                   : "rax", "rcx", "r11", "r12");
  return unused;
}

// Holds one block in each way that is easy to overlook. Their sizes are the powers of two from 1 KiB.
static void hide(void) {
  // NOLINTNEXTLINE(bugprone-misplaced-pointer-arithmetic-in-alloc): only a pointer into the block is kept.
  interior = (char*)calloc(1, 1 << 10) + 999;
  tagged = (uintptr_t)calloc(1, 1 << 11) | (uintptr_t)0xbeef << 48 | 3;
  *(void**)mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) =
      calloc(1, 1 << 12);
  struct epoll_event event = {.events = EPOLLIN, .data.ptr = calloc(1, 1 << 13)};
  REQUIRE(epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, epoll_create1(0), &event) == 0);
  explicit_bzero(&event, sizeof event);
  pthread_barrier_init(&ready, NULL, 3);
  start(hold_on_stack, 0);
  start(hold_in_register, 0);
  pthread_barrier_wait(&ready);
  puts("hidden");
}

// Each slot has the only pointer to a block, which has the only one to another. Both keep moving.
static void* move_pointers(void* number) {
  for (uint64_t state = (uintptr_t)number;; usleep(200)) {
    for (int step = 0; step < 200; step++) {
      const size_t one = next_random(&state) % (kSlots / 2) * 2 + (uintptr_t)number;
      const size_t other = next_random(&state) % (kSlots / 2) * 2 + (uintptr_t)number;
      struct node *first = slots[one], *second = slots[other], *child = first->links[0];
      first->links[0] = second->links[0];
      second->links[0] = child;
      slots[one] = second;
      slots[other] = first;
      free(first->links[1]);
      first->links[1] = calloc(1, 16 + next_random(&state) % 200);
    }
  }
  return NULL;
}

// A busy process that has lost `count` blocks of 1,000 bytes, and nothing else.
static void juggle(void) {
  for (long lost = 0; lost < count; lost++) memset(malloc(1000), 'x', 1000);
  for (int at = 0; at < kSlots; at++) ((struct node*)(slots[at] = calloc(1, 200)))->links[0] = calloc(1, 136);
  for (int number = 0; number < 2; number++) start(move_pointers, number);
  puts("juggling");
}

// Overruns a block, into the header of the next. It has lost all the others.
static void damage(void) {
  for (long at = 0; at < count; at++) {
    char* block = memset(malloc(1000), 'x', 1000);
    if (at == count / 2) slots[0] = block;
  }
  memset(slots[0], 'x', 1016);
  puts("damaged");
}

static void untouched(void) {
  slots[0] = malloc(count);
  puts("allocated");
}

// Blocks of 107 bytes on average, in lists whose nodes are far apart. A tenth of them are lost.
static void many(void) {
  uint64_t state = 1;
  for (long at = 0; at < count; at++) {
    const size_t size = 24 + next_random(&state) % 11 * 16, slot = next_random(&state) % kSlots;
    struct node* added = memset(malloc(size), 'x', size);
    added->links[0] = slots[slot];
    if (at % 10 != 0) slots[slot] = added;
  }
  printf("%zu\n", own_count());
}

static void* churn(void* unused) {
  for (;; usleep(100)) free(calloc(1, 5000));
  return unused;
}

static void many_and_busy(void) {
  start(churn, 0);
  many();
}

SITE static void lose_one(void) { memset(malloc(3000), 'x', 3000); }
SITE static void keep_one(long at) { slots[at % kSlots] = memset(malloc(700), 1, 700); }
SITE static void lose_a_quarter(long at) {
  void* block = memset(malloc(400), 2, 400);
  if (at % 4 != 0) slots[kSlots - 1 - at % kSlots] = block;
}

// Does `count` rounds at once, and again for each line.
static void drip(void) {
  long at = 0;
  do {
    for (long round = 0; round < count; round++, at++) {
      lose_one();
      keep_one(at);
      lose_a_quarter(at);
    }
    puts("dripped");
    fflush(stdout);
  } while (getchar() != EOF);
}

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    void (*build)(void);
  } kHeaps[] = {{"mixed", mixed},
                {"lose", lose},
                {"lose_in_churn", lose_in_churn},
                {"hide", hide},
                {"juggle", juggle},
                {"damage", damage},
                {"untouched", untouched},
                {"many", many},
                {"many_and_busy", many_and_busy},
                {"drip", drip}};
  static char input[256], output[256];
  REQUIRE(argc == 3 && setvbuf(stdin, input, _IOFBF, sizeof input) == 0 &&
          setvbuf(stdout, output, _IOFBF, sizeof output) == 0);
  count = strtol(argv[2], NULL, 10);
  for (size_t at = 0; at < sizeof kHeaps / sizeof *kHeaps; at++) {
    if (strcmp(argv[1], kHeaps[at].name) == 0) kHeaps[at].build();
  }
  wipe_stack();
  fflush(stdout);
  while (getchar() != EOF) continue;
}
