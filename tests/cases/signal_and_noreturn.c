// Allocates in a raised signal's handler, on the ordinary stack and on an alternate one, and then
// in a noreturn function whose call is the last instruction of its caller.
// build: gcc -O2 -g -fno-builtin -fno-align-functions -fno-toplevel-reorder {src} -o {out}
// mallocs: tcmalloc
// expect: site_in_handler alloc_objects=5 alloc_space=500 inuse_objects=5 inuse_space=500
// expect: site_on_altstack alloc_objects=5 alloc_space=1000 inuse_objects=5 inuse_space=1000
// expect: site_noreturn alloc_objects=1 alloc_space=300 inuse_objects=1 inuse_space=300
// expect: ends_in_call alloc_objects=1 alloc_space=300
// expect: next_in_memory alloc_objects=0 alloc_space=0
// stack: site_in_handler plain_handler send_signal main
// stack: site_on_altstack altstack_handler
// stack: site_noreturn ends_in_call main
#include <signal.h>
#include <stdlib.h>
#define SITE __attribute__((noinline, noipa))

static char altstack[1 << 16];
static volatile sig_atomic_t handled;

SITE int site_in_handler(void) { return malloc(100) != NULL; }
SITE int site_on_altstack(void) { return malloc(200) != NULL; }
SITE void plain_handler(int sig) {
  (void)sig;
  handled += site_in_handler();
}
SITE void altstack_handler(int sig) {
  char* frame = __builtin_frame_address(0);
  (void)sig;
  if (frame > altstack && frame < altstack + sizeof altstack) handled += site_on_altstack();
}
SITE int send_signal(int sig) { return raise(sig) == 0; }

SITE _Noreturn void site_noreturn(void) { exit(malloc(300) && handled == 10 ? 0 : 3); }
// The return address of this call is the first byte of next_in_memory.
SITE void ends_in_call(void) { site_noreturn(); }
SITE int next_in_memory(void) { return 4; }

int main(void) {
  stack_t stack = {.ss_sp = altstack, .ss_size = sizeof altstack};
  struct sigaction plain = {.sa_handler = plain_handler};
  struct sigaction alt = {.sa_handler = altstack_handler, .sa_flags = SA_ONSTACK};
  if (sigaltstack(&stack, NULL) || sigaction(SIGUSR1, &plain, NULL) || sigaction(SIGUSR2, &alt, NULL))
    return 1;
  for (int i = 0; i < 5; i++)
    if (!send_signal(SIGUSR1) || !send_signal(SIGUSR2)) return 2;
  ends_in_call();
  return next_in_memory();
}
