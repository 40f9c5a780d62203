// A position-independent program forks and execs itself 100 times.
// Each child allocates once and exits at once, so it is gone before anyone can look at it.
// build: gcc -O2 -g -fno-builtin -fPIE -pie {src} -o {out}
// only: auto
// mallocs: musl
// expect: site_short_lived alloc_objects=100 alloc_space=123400 inuse_objects=100 inuse_space=123400
// stack: site_short_lived main
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#define SITE __attribute__((noinline, noipa))

SITE int site_short_lived(void) { return malloc(1234) != NULL; }

int main(int argc, char** argv) {
  if (argc > 1) _exit(site_short_lived() ? 0 : 1);
  for (int i = 0; i < 100; i++) {
    pid_t child = fork();
    if (child == 0) {
      execl(argv[0], argv[0], "child", (char*)NULL);
      _exit(127);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child || status != 0) return 2;
  }
  return 0;
}
