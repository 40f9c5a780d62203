// A vfork child and a CLONE_VM child use their parent's heap: each side frees what the other allocated.
// posix_spawn's child starts a heap of its own, and leaves the parent's alone.
// only: auto
// expect: site_parent alloc_objects=3 alloc_space=300 inuse_objects=1 inuse_space=100
// expect: site_vfork_child alloc_objects=2 alloc_space=400 inuse_objects=1 inuse_space=200
// expect: site_clone_child alloc_objects=2 alloc_space=600 inuse_objects=1 inuse_space=300
// expect: site_spawned alloc_objects=1 alloc_space=400 inuse_objects=1
// expect: site_afterwards alloc_objects=1 alloc_space=500 inuse_objects=1
// stack: site_vfork_child main
// stack: site_spawned main
#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../programs/site.h"

static void* volatile block;

SITE void site_parent(void) { block = malloc(100); }
SITE void site_spawned(void) { REQUIRE(malloc(400)); }
SITE void site_afterwards(void) { REQUIRE(malloc(500)); }

SITE void site_vfork_child(void) {
  free(block);
  REQUIRE(malloc(200) && (block = malloc(200)));
}

SITE int site_clone_child(void* unused) {
  free(block);
  REQUIRE(malloc(300) && (block = malloc(300)));
  return unused != NULL;
}

static void reap(pid_t child) {
  int status;
  REQUIRE(waitpid(child, &status, WUNTRACED) == child && status == 0);
}

int main(int argc, char** argv) {
  if (argc > 1) return site_spawned(), 0;
  site_parent();

  site_parent();
  pid_t child = vfork();
  if (child == 0) {
    site_vfork_child();
    _exit(0);
  }
  reap(child);
  free(block);

  site_parent();
  static char stack[1 << 16];
  reap(clone(site_clone_child, stack + sizeof stack, CLONE_VM | SIGCHLD, NULL));
  free(block);

  REQUIRE(posix_spawn(&child, argv[0], NULL, NULL, (char*[]){argv[0], "spawned", NULL}, environ) == 0);
  reap(child);
  site_afterwards();
}
