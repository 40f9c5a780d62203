// Has the symbols by which an OCaml runtime is known, and nothing else of one.
// build: gcc -O0 -g {src} -o {out}
// build: gcc -O0 -g -DFIVE {src} -o {out}-5
#include <stdlib.h>

void* caml_alloc_shr(void) { return malloc(1234); }
void caml_memprof_minor_update(void) {}
#ifdef FIVE
void caml_domain_spawn(void) {}
#endif

int main(void) { return caml_alloc_shr() == NULL; }
