// Moves its code, and its library's, onto anonymous pages in the two ways that programs do for huge pages.
// Says "up", and then "ok" after each line of input: "move", or anything else to allocate from both.
// As liblppreload.so it stands in for the library of iodlr, and moves the C library as it is loaded.
// build: gcc -O2 -g -fno-builtin -fno-optimize-sibling-calls -shared -fPIC -DLIBRARY {src} -o libhuge_pages.so
// build: gcc -O2 -g -fno-builtin -fno-optimize-sibling-calls -D_GNU_SOURCE {src} -L. -lhuge_pages -Wl,-rpath,'$ORIGIN' -o {out}
// build: gcc -O2 -g -fno-builtin -D_GNU_SOURCE -DSTATIC -static-pie {src} -o {out}_static
// build: gcc -O2 -g -fno-builtin -D_GNU_SOURCE -DPRELOADED -shared -fPIC {src} -o liblppreload.so
#include <link.h>
#include <string.h>
#include <sys/mman.h>

#include "site.h"

void site_in_library(void);

#if defined(LIBRARY) || defined(STATIC)
SITE void site_in_library(void) { REQUIRE(malloc(2000)); }
#endif

#ifndef LIBRARY
static void* map_pages(void* place, size_t size) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0);
  void* pages = mmap(place, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  REQUIRE(pages != MAP_FAILED);
  madvise(pages, size, MADV_HUGEPAGE);
  return pages;
}

static void move_code(void* code, size_t size, int is_running) {
  void* copy = memcpy(map_pages(NULL, size), code, size);
  if (is_running) {
    REQUIRE(mprotect(copy, size, PROT_READ | PROT_EXEC) == 0);
    REQUIRE(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, code) == code);
  } else {
    memcpy(map_pages(code, size), copy, size);
    REQUIRE(munmap(copy, size) == 0);
  }
  REQUIRE(mprotect(code, size, PROT_READ | PROT_EXEC) == 0);
}

static int move_module(struct dl_phdr_info* module, size_t size, void* unused) {
  (void)size, (void)unused;
  const int is_program = module->dlpi_name[0] == '\0';
#ifdef PRELOADED
  const int is_running = 1;
  if (is_program || !strstr(module->dlpi_name, "/libc.so")) return 0;
#else
  const int is_running = is_program;
  if (!is_program && !strstr(module->dlpi_name, "libhuge_pages")) return 0;
#endif
  for (const Elf64_Phdr* part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++) {
    if (part->p_type == PT_LOAD && (part->p_flags & PF_X))
      move_code((void*)(module->dlpi_addr + part->p_vaddr), (part->p_memsz + 4095) & ~4095UL, is_running);
  }
  return 0;
}

#ifdef PRELOADED
__attribute__((constructor)) static void move_at_once(void) { dl_iterate_phdr(move_module, NULL); }
#else
SITE static void site_in_program(void) { REQUIRE(malloc(1000)); }

int main(void) {
  setlinebuf(stdout);
  puts("up");
  for (char line[32]; fgets(line, sizeof line, stdin); puts("ok")) {
    if (strcmp(line, "move\n") == 0) {
      dl_iterate_phdr(move_module, NULL);
    } else {
      site_in_program();
      site_in_library();
    }
  }
}
#endif
#endif
