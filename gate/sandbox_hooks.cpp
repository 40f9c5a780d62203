// Notices, under a preloaded gate, when a program installs a seccomp filter, so that the exec hooks make no
// system call from then on. Both hooks leave by a jump: syscall may be asked to clone or to return from a
// signal, and no frame of ours must be left behind.
#include <linux/prctl.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include "gate/symbols.h"

bool allocprof_gate_is_sandboxed;

namespace allocprof::gate {
namespace {

using Word = uint64_t;

void before_prctl(int option) {
  if (option == PR_SET_SECCOMP) allocprof_gate_is_sandboxed = true;
}

template <size_t Row, class Function>
Function* real(Function* /*like*/) {
  return reinterpret_cast<Function*>(allocprof_gate_state.routes.real[Row]);
}

template <class T>
T* at(Word address) {
  return reinterpret_cast<T*>(address);
}

}  // namespace

extern "C" {

int allocprof_gate_hook_prctl(int option, Word a, Word b, Word c, Word d) {
  before_prctl(option);
  [[clang::musttail]] return real<row_of("prctl")>(allocprof_gate_hook_prctl)(option, a, b, c, d);
}

// The last argument is on the stack, where the real function finds it. Naming it would have it written back,
// and where the caller gave none, that word is a variable which another thread may be changing.
long allocprof_gate_hook_syscall(long number, Word a, Word b, Word c, Word d, Word e) {
  if (number == SYS_prctl) before_prctl(static_cast<int>(a));
  if (number == SYS_seccomp && static_cast<unsigned>(a) == SECCOMP_SET_MODE_FILTER)
    allocprof_gate_is_sandboxed = true;
  if (number == SYS_execve) return allocprof_gate_hook_execve(at<char>(a), at<char*>(b), at<char*>(c));
  // glibc has a function for it only from 2.34 on.
  if (number == SYS_execveat && allocprof_gate_state.routes.real[row_of("execveat")] != 0) {
    return allocprof_gate_hook_execveat(static_cast<int>(a), at<char>(b), at<char*>(c), at<char*>(d),
                                        static_cast<int>(e));
  }
  [[clang::musttail]] return real<row_of("syscall")>(allocprof_gate_hook_syscall)(number, a, b, c, d, e);
}

}  // extern "C"

}  // namespace allocprof::gate
