// Things that programs do and that a profiler could spoil. The first argument chooses one.
#include <linux/aio_abi.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "site.h"

static int sockets[2];
static char bytes[1 << 20];

static void say(const char* line) { REQUIRE(write(1, line, strlen(line)) == (ssize_t)strlen(line)); }

SITE void site_small(int count) {
  for (int i = 0; i < count; i++) REQUIRE(malloc(8));
}

// The child of a busy parent, which allocates too little to be sampled. Prints its pid.
static void fork_when_busy(void) {
  for (int i = 0; i < 200000; i++) free(malloc(4000));
  const pid_t child = fork();
  if (child == 0) {
    site_small(3);
    _exit(0);
  }
  REQUIRE(waitpid(child, NULL, 0) == child);
  printf("%d\n", child);
}

static void exec_under_filter(int forbidden, int by_prctl, char** command) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, forbidden, 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
  const struct sock_fprog filter = {4, steps};
  REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  REQUIRE((by_prctl ? prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)
                    : syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter)) == 0);
  REQUIRE(execv(command[0], command) == 0);
}

static void allocate_without_clock(int option, int setting) {
  site_small(1);
  REQUIRE(prctl(option, setting) == 0);
  site_small(10);
  syscall(SYS_exit, 0);
}

static void* write_all_at_once(void* unused) {
  REQUIRE(write(sockets[0], bytes, sizeof bytes) == sizeof bytes);
  return unused;
}

static void* receive_all_at_once(void* unused) {
  REQUIRE(recv(sockets[0], bytes, 8, MSG_WAITALL) == 8);
  return unused;
}

static void* wait_for_aio(void* unused) {
  aio_context_t context = 0;
  struct io_event event;
  REQUIRE(syscall(SYS_io_setup, 1, &context) == 0);
  syscall(SYS_io_getevents, context, 1, 1, &event, NULL);
  REQUIRE(!"nothing ends that wait");
  return unused;
}

// A thread waits half-way through a call until the input ends.
static void wait_in(void* (*call)(void*)) {
  static char drained[sizeof bytes];
  pthread_t thread;
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0 && write(sockets[1], "half", 4) == 4);
  REQUIRE(pthread_create(&thread, NULL, call, NULL) == 0);
  say("up\n");
  while (getchar() != EOF) say("ok\n");
  if (call == wait_for_aio) return;
  REQUIRE(write(sockets[1], "rest", 4) == 4);
  if (call == write_all_at_once)
    REQUIRE(recv(sockets[1], drained, sizeof drained, MSG_WAITALL) == sizeof drained);
  REQUIRE(pthread_join(thread, NULL) == 0);
}

// syscall's last argument is the word above its return address. It must be passed on, and never written: here
// it lies in a page that cannot be.
static void call_below_read_only_page(void) {
  enum { kPage = 4096, kStackBytes = 16 * kPage };
  char* stack = mmap(NULL, kStackBytes + kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(stack != MAP_FAILED && mprotect(stack + kStackBytes, kPage, PROT_READ) == 0);
  long result = SYS_getpid;
  __asm__ volatile("mov %%rsp, %%rbx; mov %1, %%rsp; mov %%rax, %%rdi; call *%2; mov %%rbx, %%rsp"
                   : "+a"(result)
                   : "r"(stack + kStackBytes), "r"(syscall)
                   : "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "memory", "cc");
  REQUIRE(result == getpid());
  // An offset that is no multiple of the page size is refused.
  REQUIRE(syscall(SYS_mmap, 0L, (long)kPage, (long)PROT_READ, (long)(MAP_PRIVATE | MAP_ANONYMOUS), -1L, 1L) ==
          -1);
  REQUIRE(syscall(SYS_mmap, 0L, (long)kPage, (long)PROT_READ, (long)(MAP_PRIVATE | MAP_ANONYMOUS), -1L, 0L) !=
          -1);
}

static void report_signals(void) {
  sigset_t taken;
  sigemptyset(&taken);
  sigaddset(&taken, SIGUSR1);
  sigaddset(&taken, SIGUSR2);
  sigprocmask(SIG_BLOCK, &taken, NULL);
  say("up\n");
  for (int number; sigwait(&taken, &number) == 0;) say(number == SIGUSR1 ? "SIGUSR1\n" : "SIGUSR2\n");
}

int main(int argc, char** argv) {
  REQUIRE(argc > 1);
  const char* habit = argv[1];
  if (!strcmp(habit, "few")) site_small(3);
  if (!strcmp(habit, "fork")) fork_when_busy();
  if (!strcmp(habit, "prctl-filter")) exec_under_filter(atoi(argv[2]), 1, argv + 3);
  if (!strcmp(habit, "seccomp-filter")) exec_under_filter(atoi(argv[2]), 0, argv + 3);
  if (!strcmp(habit, "strict")) allocate_without_clock(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
  if (!strcmp(habit, "no-tsc")) allocate_without_clock(PR_SET_TSC, PR_TSC_SIGSEGV);
  if (!strcmp(habit, "raw-exec")) REQUIRE(syscall(SYS_execve, argv[2], argv + 2, NULL) == 0);
  if (!strcmp(habit, "syscall")) call_below_read_only_page();
  if (!strcmp(habit, "write")) wait_in(write_all_at_once);
  if (!strcmp(habit, "receive")) wait_in(receive_all_at_once);
  if (!strcmp(habit, "aio")) wait_in(wait_for_aio);
  if (!strcmp(habit, "signals")) report_signals();
}
