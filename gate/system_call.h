// A system call without the C library: a failure is a negative error number, and errno is untouched.
#pragma once

#include <sys/syscall.h>

namespace allocprof::gate {

template <class A, class B = long, class C = long, class D = long>
long system_call(long number, A a, B b = 0, C c = 0, D d = 0, long e = 0, long f = 0) {
  asm volatile("mov %4, %%r10\n\tmov %5, %%r8\n\tmov %6, %%r9\n\tsyscall"
               : "+a"(number)
               : "D"((long)a), "S"((long)b), "d"((long)c), "ri"((long)d), "ri"(e), "ri"(f)
               : "rcx", "r8", "r9", "r10", "r11", "memory");
  return number;
}

}  // namespace allocprof::gate
