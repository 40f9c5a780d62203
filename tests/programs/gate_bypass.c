// Programs whose plugin allocates around the gate. It is loaded in the way that the argument names, after a
// greeting with the pid and a line of input; the answer is "ok", and the program ends with its input.
// build: gcc -O2 -g -fno-builtin -fPIC -shared -DPLUGIN {src} -o {out}_plugin.so
// build: gcc -O2 -g -fno-builtin -fPIC -shared -DPLUGIN -DENGINE {src} -o {out}_engine.so -Wl,-soname,libengine.so
// build: gcc -O2 -g -fno-builtin -D_GNU_SOURCE {src} -o {out}
#include "site.h"

#ifdef PLUGIN
#ifdef ENGINE
// A library that provides malloc among other things.
void* __libc_malloc(size_t size);
void* malloc(size_t size) { return __libc_malloc(size); }
#endif
SITE void site_plugin(void) { REQUIRE(malloc(100000)); }
#else

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char** argv) {
  char path[4096];
  REQUIRE(argc == 2 && snprintf(path, sizeof path, "%s_plugin.so", argv[0]) > 0);
  dprintf(1, "%d\n", getpid());
  getchar();
  void* plugin = !strcmp(argv[1], "dlmopen")
                     ? dlmopen(LM_ID_NEWLM, path, RTLD_NOW)
                     : dlopen(path, RTLD_NOW | (strcmp(argv[1], "deepbind") ? 0 : RTLD_DEEPBIND));
  REQUIRE(plugin);
  ((void (*)(void))dlsym(plugin, "site_plugin"))();
  dprintf(1, "ok\n");
  while (getchar() != EOF) continue;
}
#endif
