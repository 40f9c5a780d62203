// Does what its standard input says, one command a line, and answers each with one line. It greets with its
// pid. It allocates only when told to, so a test knows every figure. kCommands lists what it can do.
#include <fcntl.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "site.h"

static void* blocks[1 << 21];
static long block_count;
static char* argument;      // The text after the command.
static long count, size;    // The same, as two numbers.
static sem_t wake, rested;  // For the standby thread.

static void* serve(void* unused);

__attribute__((format(printf, 1, 2))) static void say(const char* format, ...) {
  char line[256];
  va_list values;
  va_start(values, format);
  int length = vsnprintf(line, sizeof line, format, values);
  va_end(values);
  line[length++] = '\n';
  REQUIRE(write(1, line, length) == length);
}

static void done(void) { say("ok"); }

// By way of /proc, which gives the pid that the test knows even from inside a pid namespace.
static void greet(void) {
  char pid[32] = {0};
  if (readlink("/proc/self", pid, sizeof pid - 1) > 0) {
    say("%s", pid);
  } else {
    say("%d", getpid());
  }
}

static void keep(void* block) { REQUIRE((blocks[block_count++] = block)); }

SITE void site_a(void) {
  for (long i = 0; i < count; i++) keep(malloc(size));
  done();
}

SITE void site_b(void) {
  for (long i = 0; i < count; i++) keep(malloc(size));
  done();
}

SITE void site_c(void) {
  for (long i = 0; i < count; i++) keep(malloc(size));
  done();
}

static long nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000 + now.tv_nsec;
}

SITE void site_churn(void) {
  const long start = nanoseconds();
  for (long i = 0; i < count; i++) free(malloc(size));
  say("%ld", nanoseconds() - start);
}

SITE void* pool_take(size_t bytes) {
  static char arena[4096];
  static size_t used;
  used += bytes;
  return arena + used % sizeof arena;
}

SITE void site_pool(void) {
  for (long taken = 0; taken < count; taken++) REQUIRE(pool_take(size));
  done();
}

static void free_newest(void) {
  while (count-- > 0) free(blocks[--block_count]);
  done();
}

static pthread_t start_thread(void* (*work)(void*)) {
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, work, NULL) == 0);
  return thread;
}

static void* stand_by(void* unused) {
  while (sem_wait(&wake) == 0) {
    site_a();
    sem_post(&rested);
  }
  return unused;
}

static void start_standby(void) {
  start_thread(stand_by);
  done();
}

static void wake_standby(void) {
  sem_post(&wake);
  sem_wait(&rested);
}

static void leave_main_thread(void) {
  start_thread(serve);
  done();
  syscall(SYS_exit, 0);
}

static int wait_for(pid_t child) {
  int status;
  REQUIRE(waitpid(child, &status, WUNTRACED | WCONTINUED) == child);
  return status;
}

static void fork_and_wait(void) {
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    greet();
  } else {
    say("%d", wait_for(child));
  }
}

static void daemonise(void) {
  REQUIRE(daemon(1, 1) == 0);
  greet();
}

static void start_idlers(void) {
  for (long i = 0; i < count; i++) {
    if (fork() != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;) pause();
  }
  done();
}

static void run_short_children(int exec) {
  const long start = nanoseconds();
  for (long i = 0; i < count; i++) {
    const pid_t child = fork();
    if (child == 0 && exec) execl("/proc/self/exe", "puppet", "once", (char*)NULL);
    if (child == 0) _exit(exec);
    REQUIRE(child > 0 && wait_for(child) == 0);
  }
  say("%ld", nanoseconds() - start);
}

static void short_forks(void) { run_short_children(0); }
static void short_execs(void) { run_short_children(1); }

static void execute(void) {
  execl(argument, argument, (char*)NULL);
  say("failed");
}

static void exit_now(void) { _exit((int)count); }
static void say_euid(void) { say("%d", geteuid()); }

static void become_user(void) {
  REQUIRE(setgid(count) == 0 && setuid(count) == 0);
  done();
}

static void forbid_dumps(void) {
  REQUIRE(prctl(PR_SET_DUMPABLE, 0) == 0);
  done();
}

static void rename_thread(void) {
  REQUIRE(prctl(PR_SET_NAME, argument) == 0);
  done();
}

static void enter_namespaces(void) {
  REQUIRE(unshare(CLONE_NEWPID | CLONE_NEWNS) == 0);
  done();
}

static void change_root(void) {
  REQUIRE(chroot(argument) == 0 && chdir("/") == 0);
  done();
}

// Any call that the program does not make itself is fatal, as in a strict sandbox.
static void enter_sandbox(void) {
#define ALLOW(call) \
  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
  struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                ALLOW(read),
                                ALLOW(write),
                                ALLOW(brk),
                                ALLOW(mmap),
                                ALLOW(munmap),
                                ALLOW(mprotect),
                                ALLOW(getrandom),
                                ALLOW(exit_group),
                                ALLOW(restart_syscall),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
  const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
  done();
}

static int count_changes(struct dl_phdr_info* library, size_t unused, void* changed) {
  (void)unused;
  if (!strstr(library->dlpi_name, "libc.so")) return 0;
  const int file = open(library->dlpi_name, O_RDONLY);
  for (const ElfW(Phdr)* part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; part++) {
    if (part->p_type != PT_LOAD || !(part->p_flags & PF_X)) continue;
    static char original[4 << 20];
    const char* mapped = (const char*)(library->dlpi_addr + part->p_vaddr);
    REQUIRE(pread(file, original, sizeof original, (off_t)part->p_offset) >= (ssize_t)part->p_filesz);
    for (size_t i = 0; i < part->p_filesz; i++) *(int*)changed += mapped[i] != original[i];
  }
  return close(file) == 0;
}

static void say_breakpoints(void) {
  int changed = 0;
  REQUIRE(dl_iterate_phdr(count_changes, &changed) == 1);
  say("%d", changed);
}

static const struct {
  const char* name;
  void (*run)(void);
} kCommands[] = {
    {"a", site_a},                     // COUNT SIZE: allocates and keeps. So do b and c.
    {"b", site_b},                     //
    {"c", site_c},                     //
    {"churn", site_churn},             // COUNT SIZE: allocates and frees; answers the nanoseconds taken.
    {"pool", site_pool},               // COUNT SIZE: calls pool_take, which is there for --probe.
    {"free", free_newest},             // COUNT
    {"standby", start_standby},        // Starts a thread that waits for "wake".
    {"wake", wake_standby},            // COUNT SIZE: "a" on that thread.
    {"handover", leave_main_thread},   // The main thread exits and a new one reads on.
    {"fork", fork_and_wait},           // The child greets and reads on; then the parent answers its status.
    {"daemonise", daemonise},          // The child greets and reads on; the parent exits.
    {"idlers", start_idlers},          // COUNT: children that do nothing.
    {"forks", short_forks},            // COUNT: children that exit at once; answers the nanoseconds taken.
    {"execs", short_execs},            // COUNT: the same, but each execs and calls site_once.
    {"exec", execute},                 // PATH
    {"exit", exit_now},                // STATUS
    {"euid", say_euid},                //
    {"setuid", become_user},           // UID
    {"undumpable", forbid_dumps},      //
    {"name", rename_thread},           // BYTES
    {"unshare", enter_namespaces},     // The next child starts a pid namespace.
    {"chroot", change_root},           // PATH
    {"seccomp", enter_sandbox},        //
    {"breakpoints", say_breakpoints},  // Answers how many bytes of libc's code differ from the file.
};

// Byte by byte, so that a child or a new program finds the rest of the input.
static int read_line(char* line, size_t capacity) {
  for (size_t length = 0; length < capacity && read(0, line + length, 1) == 1; length++) {
    if (line[length] != '\n') continue;
    line[length] = 0;
    return 1;
  }
  return 0;
}

SITE static void* serve(void* unused) {
  char line[1024];
  while (read_line(line, sizeof line)) {
    argument = strchrnul(line, ' ');
    if (*argument) *argument++ = 0;
    char* rest;
    count = strtol(argument, &rest, 10);
    size = strtol(rest, NULL, 10);
    size_t i = 0;
    while (strcmp(kCommands[i].name, line) != 0) REQUIRE(++i < sizeof kCommands / sizeof *kCommands);
    kCommands[i].run();
  }
  _exit(0);
  return unused;
}

SITE int site_once(void) { return malloc(1234) != NULL; }

int main(int argc, char** argv) {
  if (argc > 1 && strcmp(argv[1], "once") == 0) _exit(!site_once());
  sem_init(&wake, 0, 0);
  sem_init(&rested, 0, 0);
  greet();
  serve(NULL);
}
