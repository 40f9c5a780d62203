// Has no libc, and so no allocator to probe. Says "up" and waits for input.
// build: gcc -O2 -static -nostdlib -s {src} -o {out}
#include <sys/syscall.h>

static void call(long number, long first, const void* second, long third) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
}

void _start(void) {
  static char input;
  call(SYS_write, 1, "up\n", 3);
  call(SYS_read, 0, &input, 1);
  call(SYS_exit, 0, 0, 0);
}
