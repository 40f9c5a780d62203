// A process for the gate to be placed in. It greets with its pid and answers each command with one line.
// With the argument "spin", "sleep" or "busy", another thread reads commands while the first does that.
// build: gcc -O2 -g -Wall -Werror -fno-builtin -pthread -D_GNU_SOURCE -Wl,-z,lazy {src} -o {out}
// build: gcc -O2 -g -fno-builtin -pthread -D_GNU_SOURCE -fno-plt -Wl,-z,relro,-z,now {src} -o {out}_relro
// build: gcc -O2 -g -fno-builtin -pthread -D_GNU_SOURCE -fno-pie -no-pie {src} -o {out}_fixed
// build: musl-gcc -O2 -g -fno-builtin -pthread -D_GNU_SOURCE {src} -o {out}_musl
// build: gcc -O2 -fno-builtin -pthread -D_GNU_SOURCE -static -DNO_PLUGIN {src} -o {out}_static
// build: gcc -O2 -g -fno-builtin -shared -fPIC -nostdlib -Wl,-z,now -DPLUGIN {src} -o {out}_plugin.so
#include "site.h"

#ifdef PLUGIN
void* plugin_allocate(void) { return malloc(300); }
void plugin_free(void* block) { free(block); }
#else

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef NO_PLUGIN
#define dlopen(path, flags) NULL
#endif

enum { kMostWorkers = 8 };
static void* blocks[1 << 16];
static long block_count;
static char plugin_path[4096];
static atomic_long progress[kMostWorkers];
static atomic_int worker_count;
static void (*volatile saved_free)(void*);

static void say(const char* text) { REQUIRE(dprintf(1, "%s\n", text) > 0); }
static void keep(void* block) { REQUIRE((blocks[block_count++] = block)); }

SITE void site_keep(long count) {
  while (count-- > 0) keep(malloc(100));
}

// Eight blocks, from functions that nothing has called before.
SITE void site_family(void) {
  void* aligned = NULL;
  REQUIRE(posix_memalign(&aligned, 64, 100) == 0);
  keep(aligned);
  keep(calloc(10, 10));
  keep(aligned_alloc(256, 256));
  keep(valloc(100));
  keep(strdup("duplicate"));
  keep(realloc(realloc(NULL, 10), 100000));
  keep(reallocarray(reallocarray(NULL, 2, 5), 200, 1000));
  keep(malloc(0));
}

static void* plugin_function(const char* name) {
  void* plugin = dlopen(plugin_path, RTLD_NOW);
  REQUIRE(plugin);
  return dlsym(plugin, name);
}

static void* churn(void* counter) {
  unsigned char* slots[64] = {0};
  for (unsigned turn = 0;; turn++, ++*(atomic_long*)counter) {
    unsigned char** slot = &slots[turn * 37 % 64];
    REQUIRE(!*slot || **slot == (unsigned char)(slot - slots));
    if (turn % 3 != 0) free(*slot);
    REQUIRE((*slot = turn % 3 != 0 ? malloc(1 + turn % 500) : realloc(*slot, 1 + turn % 5000)));
    **slot = slot - slots;
    if (turn % 4096 == 0) usleep(50);
  }
  return NULL;
}

static pthread_mutex_t loader = PTHREAD_MUTEX_INITIALIZER;

static void* load_plugins(void* counter) {
  for (;; ++*(atomic_long*)counter) {
    pthread_mutex_lock(&loader);
    void* plugin = dlopen(plugin_path, RTLD_NOW);
    REQUIRE(plugin);
    free(((void* (*)(void))dlsym(plugin, "plugin_allocate"))());
    dlclose(plugin);
    pthread_mutex_unlock(&loader);
    usleep(100);
  }
  return NULL;
}

static void* fork_children(void* counter) {
  for (;; ++*(atomic_long*)counter) {
    pthread_mutex_lock(&loader);
    const pid_t child = fork();
    pthread_mutex_unlock(&loader);
    if (child == 0) _exit(realloc(malloc(10), 1000) ? 7 : 1);
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 7);
    usleep(1000);
  }
  return NULL;
}

// Fails if the carry flag or a register that a system call uses changes under it.
static void* spin(void* counter) {
  for (;; ++*(atomic_long*)counter) {
    long sum = 0, turns = 100000;
    __asm__ volatile(
        ".irp r, rax, rdx, rsi, rdi, r8, r9, r10, r11, r12\n mov $5, %%\\r\n .endr\n stc\n"
        "1: loop 1b\n"
        ".irp r, rax, rdx, rsi, rdi, r8, r9, r10, r11, r12\n adc %%\\r, %0\n .endr"
        : "+b"(sum), "+c"(turns)
        :
        : "rax", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "cc");
    REQUIRE(sum == 9 * 5 + 1);
  }
  return NULL;
}

static void* doze(void* counter) {
  for (;; ++*(atomic_long*)counter) REQUIRE(nanosleep(&(struct timespec){0, 2000000}, NULL) == 0);
  return NULL;
}

static void start(void* (*work)(void*), void* argument) {
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, work, argument) == 0);
}

static void wait_for_progress(void) {
  for (int i = 0; i < worker_count; i++) {
    for (const long before = progress[i]; progress[i] < before + 2;) usleep(200);
  }
}

static void wait_in_epoll(void) {
  const int poller = epoll_create1(0);
  struct epoll_event event = {.events = EPOLLIN};
  REQUIRE(epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event) == 0);
  say("ok");
  REQUIRE(epoll_wait(poller, &event, 1, -1) == 1);
  close(poller);
}

static void* serve(void* unused) {
  void* volatile on_stack __attribute__((unused)) = NULL;
  for (char line[64];;) {
    size_t length = 0;
    for (; length == 0 || line[length - 1] != '\n'; length++) {
      const ssize_t got = read(0, line + length, 1);
      if (got == 0) _exit(0);
      REQUIRE(got == 1 && length + 1 < sizeof line);
    }
    line[length - 1] = 0;
    if (!strncmp(line, "keep ", 5)) site_keep(atol(line + 5));
    if (!strcmp(line, "family")) site_family();
    if (!strcmp(line, "save")) saved_free = free;
    if (!strcmp(line, "save-on-stack")) on_stack = (void*)calloc;
    if (!strcmp(line, "save-on-heap")) {
      void* volatile* hook = malloc(sizeof(void*));
      *hook = (void*)calloc;
    }
#if defined __GLIBC__ && !defined NO_PLUGIN
    if (!strcmp(line, "namespace")) REQUIRE(dlmopen(LM_ID_NEWLM, "libc.so.6", RTLD_NOW));
#endif
    if (!strcmp(line, "check")) wait_for_progress();
    if (!strcmp(line, "plugin-load")) plugin_function("plugin_free");
    if (!strcmp(line, "plugin-keep")) keep(((void* (*)(void))plugin_function("plugin_allocate"))());
    while (!strcmp(line, "drop") && block_count > 0) free(blocks[--block_count]);
    while (!strcmp(line, "saved-drop") && block_count > 0) saved_free(blocks[--block_count]);
    while (!strcmp(line, "plugin-drop") && block_count > 0) {
      ((void (*)(void*))plugin_function("plugin_free"))(blocks[--block_count]);
    }
    if (!strcmp(line, "epoll")) {
      wait_in_epoll();
    } else {
      REQUIRE(write(1, "ok\n", 3) == 3);
    }
  }
  return unused;
}

int main(int argc, char** argv) {
  REQUIRE(readlink("/proc/self/exe", plugin_path, sizeof plugin_path - 32) > 0);
  strcpy(strrchr(plugin_path, '/'), "/gate_target_plugin.so");
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR2);
  sigprocmask(SIG_SETMASK, &blocked, NULL);
  const char* mode = argc > 1 ? argv[1] : "";
  if (!strcmp(mode, "busy")) {
    void* (*const works[])(void*) = {churn, churn, churn, load_plugins, fork_children};
    for (size_t i = 0; i < sizeof works / sizeof *works; i++) start(works[i], &progress[worker_count++]);
  }
  void* counter = *mode ? &progress[worker_count++] : NULL;
  if (*mode) start(serve, NULL);
  REQUIRE(dprintf(1, "%d\n", getpid()) > 0);
  if (!strcmp(mode, "spin")) spin(counter);
  if (!strcmp(mode, "sleep")) doze(counter);
  if (!strcmp(mode, "busy")) churn(counter);
  serve(NULL);
}
#endif
