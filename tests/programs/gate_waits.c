// A thread does what the argument names, and fails the program if a stop shows in the result. The program
// greets with its pid and answers each line with "ok". At the end of its input it lets the thread finish.
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "site.h"

enum { kBytes = 1 << 20, kSip = 70000 };
static const char* mode;
static int ends[2];
static unsigned char pattern[kBytes], received[kBytes];
static atomic_int is_ending;
static long limit_ms;

static int is(const char* name) { return !strcmp(mode, name); }

static long now_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

// Each of these waits in vain until its time limit.
static void wait_once(void) {
  const struct timespec limit = {limit_ms / 1000, limit_ms % 1000 * 1000000};
  const long start = now_ms();
  if (is("epoll_wait") || is("epoll_pwait2")) {
    const int poller = epoll_create1(0);
    struct epoll_event event;
    REQUIRE((is("epoll_wait") ? epoll_wait(poller, &event, 1, limit_ms)
                              : syscall(SYS_epoll_pwait2, poller, &event, 1, &limit, NULL, 8L)) == 0);
    close(poller);
  } else if (is("raw")) {
    struct epoll_event event;
    long result = SYS_epoll_wait;
    const long poller = epoll_create1(0);
    register long milliseconds __asm__("r10") = limit_ms;
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(poller), "S"(&event), "d"(1L), "r"(milliseconds)
                     : "rcx", "r11", "memory");
    REQUIRE(result == 0 && close(poller) == 0);
  } else if (is("sigtimedwait")) {
    sigset_t none;
    sigemptyset(&none);
    REQUIRE(sigtimedwait(&none, NULL, &limit) == -1 && errno == EAGAIN);
  } else if (is("semtimedop")) {
    const int set = semget(IPC_PRIVATE, 1, 0600);
    const int error = semtimedop(set, &(struct sembuf){0, -1, 0}, 1, &limit) == -1 ? errno : 0;
    REQUIRE(semctl(set, 0, IPC_RMID) == 0 && error == EAGAIN);
  } else if (is("io_getevents")) {
    static aio_context_t context;
    struct io_event event;
    REQUIRE(context || syscall(SYS_io_setup, 1, &context) == 0);
    REQUIRE(syscall(SYS_io_getevents, context, 1L, 1L, &event, &limit) == 0);
  } else {
    const struct timeval timeout = {limit.tv_sec, limit.tv_nsec / 1000};
    REQUIRE(is("socket") && setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0);
    REQUIRE(read(ends[0], received, 1) == -1 && errno == EAGAIN);
  }
  REQUIRE(now_ms() - start >= limit_ms - (is("socket") ? 10 : 0));  // A socket counts in ticks.
}

static void* wait_until_the_end(void* unused) {
  do wait_once();
  while (!is_ending);
  return unused;
}

static void* transfer_once(void* unused) {
  struct iovec pieces[] = {
      {pattern, 10}, {pattern + 10, 500000}, {NULL, 0}, {pattern + 500010, kBytes - 500010}};
  struct msghdr message = {.msg_iov = pieces, .msg_iovlen = 4};
  if (is("write") || is("pipe") || is("stream")) REQUIRE(write(ends[1], pattern, kBytes) == kBytes);
  if (is("writev")) REQUIRE(writev(ends[1], pieces, 4) == kBytes);
  if (is("send")) REQUIRE(send(ends[1], pattern, kBytes, MSG_NOSIGNAL) == kBytes);
  if (is("sendmsg")) REQUIRE(sendmsg(ends[1], &message, 0) == kBytes);
  if (is("recv")) REQUIRE(recv(ends[1], received, kBytes, MSG_WAITALL) == kBytes);
  message.msg_iov = &(struct iovec){received, kBytes}, message.msg_iovlen = 1;
  if (is("recvmsg")) REQUIRE(recvmsg(ends[1], &message, MSG_WAITALL) == kBytes);
  return unused;
}

// Moves the next bytes at the other end of the transfer.
static void move(size_t count) {
  static size_t done;
  for (const size_t end = done + count < kBytes ? done + count : kBytes; done < end;) {
    const ssize_t moved = !strncmp(mode, "recv", 4) ? write(ends[0], pattern + done, end - done)
                                                    : read(ends[0], received + done, end - done);
    REQUIRE(moved > 0);
    done += moved;
  }
}

static void* write_without_rest(void* unused) {
  while (!is_ending) transfer_once(NULL);
  close(ends[1]);
  return unused;
}

static void* read_without_rest(void* unused) {
  for (ssize_t at = 0, got; (got = read(ends[0], received, kBytes - at)) > 0; at = (at + got) % kBytes)
    REQUIRE(!memcmp(received, pattern + at, got));
  return unused;
}

// The parent of a vfork waits uninterruptibly until the child ends.
static int hold_parent(void* unused __attribute__((unused))) { return read(ends[0], received, 1) != 1; }
static void* wait_for_vfork(void* unused) {
  static char stack[1 << 16];
  REQUIRE(waitpid(clone(hold_parent, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL), NULL, 0) >
          0);
  return unused;
}

// A pipe is locked while it is spliced to a full socket, and another user of the pipe waits uninterruptibly.
static int locked_pipe[2];
static void* hold_pipe(void* unused) {
  while (send(ends[1], pattern, kBytes, MSG_DONTWAIT) > 0) continue;
  REQUIRE(write(locked_pipe[1], "x", 1) == 1 && splice(locked_pipe[0], NULL, ends[1], NULL, 1, 0) == 1);
  return unused;
}
static void* wait_for_pipe(void* unused) {
  while (!is_ending) REQUIRE(fcntl(locked_pipe[0], F_GETPIPE_SZ) > 0);
  return unused;
}

static pthread_t start(void* (*work)(void*)) {
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, work, NULL) == 0);
  return thread;
}

int main(int argc, char** argv) {
  mode = argv[1];
  limit_ms = argc > 2 ? atol(argv[2]) : 0;
  for (int i = 0; i < kBytes; i++) pattern[i] = i % 251;
  REQUIRE((is("pipe") ? pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) == 0);
  const int transfers = !limit_ms && !is("vfork") && !is("stream") && !is("lock");
  if (is("stream")) start(read_without_rest);
  if (is("lock")) {
    REQUIRE(pipe(locked_pipe) == 0);
    // In another process, so that stopping this one does not release the lock.
    if (fork() == 0) _exit(hold_pipe(NULL) != NULL);
  }
  const pthread_t thread = start(limit_ms       ? wait_until_the_end
                                 : is("vfork")  ? wait_for_vfork
                                 : is("lock")   ? wait_for_pipe
                                 : is("stream") ? write_without_rest
                                                : transfer_once);
  if (transfers) move(kSip);
  dprintf(1, "%d\n", getpid());
  for (int c; (c = getchar()) != EOF;) {
    if (c != '\n') continue;
    if (transfers) move(kSip);
    dprintf(1, "ok\n");
  }
  is_ending = 1;
  if (transfers) move(kBytes);
  if (is("vfork")) REQUIRE(write(ends[1], "x", 1) == 1);
  if (is("lock")) REQUIRE(read(ends[0], received, kBytes) > 0);
  REQUIRE(pthread_join(thread, NULL) == 0);
  REQUIRE(!transfers || !memcmp(received, pattern, kBytes));
}
