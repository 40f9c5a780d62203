// Plugin A leaks and is closed; plugin B, of the same shape, loads at the same address and leaks.
// Both stacks have identical addresses, yet each block belongs to the plugin that allocated it.
// build: gcc -O2 -g -fno-builtin -fPIC -shared -DPLUGIN_A {src} -o plugin_a.so && gcc -O2 -g -fno-builtin -fPIC -shared -DPLUGIN_B {src} -o plugin_b.so && gcc -O2 -g -fno-builtin {src} -o {out} -ldl
// mallocs: mimalloc
// expect: site_plugin_a alloc_objects=10 alloc_space=1000 inuse_objects=10 inuse_space=1000
// expect: site_plugin_b alloc_objects=25 alloc_space=5000 inuse_objects=25 inuse_space=5000
// stack: site_plugin_a use_plugin main
// stack: site_plugin_b use_plugin main
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#define SITE __attribute__((noinline, noipa))

#if defined PLUGIN_A
SITE int site_plugin_a(size_t size) { return malloc(size) != NULL; }
#elif defined PLUGIN_B
SITE int site_plugin_b(size_t size) { return malloc(size) != NULL; }
#else
static const struct plugin {
  const char *path, *site;
  int count;
  size_t size;
} plugins[] = {
    {"./plugin_a.so", "site_plugin_a", 10, 100},
    {"./plugin_b.so", "site_plugin_b", 25, 200},
};
static volatile int plugin_count = 2;  // Stops unrolling, so that one call instruction serves both.

// Returns the address that the plugin's function had, or 0 on failure.
SITE uintptr_t use_plugin(const struct plugin* plugin) {
  void* handle = dlopen(plugin->path, RTLD_NOW);
  int (*site)(size_t) = handle ? dlsym(handle, plugin->site) : NULL;
  if (!site) return 0;
  for (int i = 0; i < plugin->count; i++)
    if (!site(plugin->size)) return 0;
  return dlclose(handle) == 0 ? (uintptr_t)site : 0;
}

int main(void) {
  uintptr_t address[2] = {0, 0};
  for (int i = 0; i < plugin_count; i++)
    if (!(address[i] = use_plugin(&plugins[i]))) return 1;
  return address[0] == address[1] ? 0 : 2;
}
#endif
