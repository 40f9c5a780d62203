// Programs with little stack, memory or freedom, which must behave under the gate as they do without it. The
// first argument chooses one. With a second, it greets with its pid and waits for a line before it goes on.
// build: gcc -O2 -g -Wall -Werror -fno-builtin -D_GNU_SOURCE -Wl,-z,now {src} -o {out}
#include <fcntl.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "site.h"

enum { kPage = 4096, kLimit = 32 << 20 };

// Runs a function in a child, on this many bytes of stack.
static void on_small_stack(int (*function)(void*), size_t bytes) {
  char* pages = mmap(NULL, 17 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(pages != MAP_FAILED && mprotect(pages + 16 * kPage, kPage, PROT_READ | PROT_WRITE) == 0);
  int status = -1;
  REQUIRE(waitpid(clone(function, pages + 16 * kPage + bytes, SIGCHLD, NULL), &status, 0) > 0 && status == 0);
}

static int exec_found(void* unused __attribute__((unused))) {
  return execvp("true", (char*[]){"true", NULL});
}

static int exec_with_many_variables(void* unused __attribute__((unused))) {
  static char* variables[401];
  for (int i = 0; i < 400; i++) variables[i] = "NAME=value";
  return execve("/bin/true", (char*[]){"true", NULL}, variables);
}

// Enough to go from recording every call to sampling.
SITE int site_churn(void* unused __attribute__((unused))) {
  for (int i = 0; i < 20000; i++) free(realloc(malloc(100), 200));
  return 0;
}

static void churn_after(int option, int setting) {
  site_churn(NULL);
  REQUIRE(prctl(option, setting) == 0);
  site_churn(NULL);
  syscall(SYS_exit, 0);
}

static void exec_while_locking_itself(void) {
  const int fd = open("/proc/self/exe", O_RDONLY);
  REQUIRE(fcntl(fd, F_SETLK, &(struct flock){.l_type = F_RDLCK}) == 0);
  REQUIRE(execl("/proc/self/exe", "gate_confined", "has-lock", NULL) == 0);
}

static void check_lock(void) {
  struct flock lock = {.l_type = F_WRLCK};
  REQUIRE(fcntl(open("/proc/self/exe", O_RDONLY), F_OFD_GETLK, &lock) == 0 && lock.l_pid == getpid());
  REQUIRE(getenv("LD_PRELOAD"));
}

static void limit(int resource, rlim_t bytes) {
  REQUIRE(setrlimit(resource, &(struct rlimit){bytes, bytes}) == 0);
}

int main(int argc, char** argv) {
  const char* habit = argv[1];
  if (!strcmp(habit, "space")) limit(RLIMIT_AS, kLimit);
  if (!strcmp(habit, "data")) limit(RLIMIT_DATA, kLimit);
  if (argc > 2) {
    char byte = 0;
    dprintf(1, "%d\n", getpid());
    while (byte != '\n' && read(0, &byte, 1) == 1) continue;
  }
  if (!strcmp(habit, "late-space")) limit(RLIMIT_AS, kLimit);
  if (!strcmp(habit, "late-data")) limit(RLIMIT_DATA, kLimit);
  if (strstr(habit, "space") || strstr(habit, "data")) REQUIRE(malloc(26 << 20));
  if (!strcmp(habit, "mlockall")) REQUIRE(mlockall(MCL_CURRENT) == 0);
  if (!strcmp(habit, "strict")) churn_after(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
  if (!strcmp(habit, "no-tsc")) churn_after(PR_SET_TSC, PR_TSC_SIGSEGV);
  if (!strcmp(habit, "small-stack")) {
    on_small_stack(exec_found, 1280);
    on_small_stack(exec_with_many_variables, 1024);
    site_churn(NULL);
    on_small_stack(site_churn, 768);
  }
  if (!strcmp(habit, "exec-locked")) exec_while_locking_itself();
  if (!strcmp(habit, "has-lock")) check_lock();
}
