// Notices, under a preloaded gate, when a program limits what it may do. Both hooks leave by a jump: syscall
// may be asked to clone or to return from a signal, and no frame of ours must be left behind.
#include <linux/prctl.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include "gate/symbols.h"

bool allocprof_gate_is_sandboxed;

namespace allocprof::gate {
namespace {

using Word = uint64_t;

void enter_sandbox(bool loses_time_stamp_counter) {
  allocprof_gate_is_sandboxed = true;
  if (loses_time_stamp_counter &&
      __atomic_exchange_n(&allocprof_gate_state.switches.sampling, 0, __ATOMIC_SEQ_CST) != 0)
    allocprof_gate_noticed(Notice::kStopped, 0);
}

void before_prctl(int option, Word setting) {
  if (option == PR_SET_SECCOMP) enter_sandbox(static_cast<int>(setting) == SECCOMP_MODE_STRICT);
  if (option == PR_SET_TSC && static_cast<int>(setting) == PR_TSC_SIGSEGV) enter_sandbox(true);
}

void before_seccomp(unsigned operation, unsigned flags) {
  // libseccomp asks for strict mode with a wrong flag, only to see whether the call exists.
  if (operation == SECCOMP_SET_MODE_STRICT && flags == 0) enter_sandbox(true);
  if (operation == SECCOMP_SET_MODE_FILTER) enter_sandbox(false);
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
  before_prctl(option, a);
  [[clang::musttail]] return real<row_of("prctl")>(allocprof_gate_hook_prctl)(option, a, b, c, d);
}

// The last argument is on the stack, where the real function finds it. Naming it would have it written back,
// and where the caller gave none, that word is a variable which another thread may be changing.
long allocprof_gate_hook_syscall(long number, Word a, Word b, Word c, Word d, Word e) {
  if (number == SYS_prctl) before_prctl(static_cast<int>(a), b);
  if (number == SYS_seccomp) before_seccomp(a, b);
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
