// A module for nginx that leaks, in a worker, into the pool that lasts until a reload. It declares the little
// that it needs, since nginx-dev brings some forty packages with it.
// build: gcc -O2 -g -Wall -Werror -shared -fPIC {src} -o {out}.so
#include <stdint.h>
#include <string.h>
#include <unistd.h>

struct cycle {
  void *configurations, *pool;
};
struct module {
  uintptr_t context_index, index, name, spare[2], version;
  const char* signature;
  void *context, *commands;
  uintptr_t type, init_master, init_module;
  intptr_t (*init_process)(struct cycle*);
  uintptr_t other_hooks[12];
};
extern struct module ngx_core_module;
void* ngx_pcalloc(void* pool, size_t size);

static __attribute__((noinline)) void note_visitor(struct cycle* cycle) {
  char* visitor = ngx_pcalloc(cycle->pool, 200);  // The leak.
  strcpy(visitor, "somebody");
}

// Says "up", and on a line of input leaks and says "done".
static intptr_t start_worker(struct cycle* cycle) {
  char line;
  if (write(STDOUT_FILENO, "up\n", 3) != 3 || read(STDIN_FILENO, &line, 1) != 1) return 0;
  for (int visit = 0; visit < 50000; visit++) note_visitor(cycle);
  return write(STDOUT_FILENO, "done\n", 5) == 5 ? 0 : -1;
}

static struct module leaky = {.context_index = -1, .index = -1, .init_process = start_worker};
struct module* ngx_modules[] = {&leaky, NULL};
const char* ngx_module_names[] = {"leaky", NULL};

__attribute__((constructor)) static void match_the_server(void) {
  leaky.version = ngx_core_module.version;
  leaky.signature = ngx_core_module.signature;
}
