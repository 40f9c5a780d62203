#include "daemon/stacks/sandbox.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>
#include <csignal>
#include <sstream>
#include <vector>

#include "base/files.h"

namespace allocprof::stacks {
namespace {

constexpr uid_t kNobody = 65534;
// This fits the debug information of very large programs, and stops a hostile file from taking all memory.
constexpr rlim_t kWorkerMemoryBytes = rlim_t{4} << 30;

// Pipes and sigaltstack are for the sanitizers.
constexpr std::array kAllowedCalls = {
    SYS_read,        SYS_pread64,      SYS_write,     SYS_recvmsg,       SYS_sendmsg,
    SYS_poll,        SYS_ppoll,        SYS_close,     SYS_fstat,         SYS_newfstatat,
    SYS_lseek,       SYS_mmap,         SYS_munmap,    SYS_mremap,        SYS_brk,
    SYS_madvise,     SYS_mprotect,     SYS_futex,     SYS_pipe,          SYS_pipe2,
    SYS_sigaltstack, SYS_memfd_create, SYS_getrandom, SYS_clock_gettime, SYS_restart_syscall,
    SYS_exit_group};

rlim_t data_bytes_in_use() {
  std::istringstream fields(read_file("/proc/self/statm").value_or(""));
  rlim_t pages = 0;
  for (int field = 0; field < 6; ++field) fields >> pages;
  return pages * getpagesize();
}

void limit_resources() {
  const rlim_t data = data_bytes_in_use() + kWorkerMemoryBytes;
  for (const auto& [resource, most] :
       {std::pair(RLIMIT_DATA, data), std::pair(RLIMIT_FSIZE, kWorkerMemoryBytes),
        std::pair(RLIMIT_CORE, rlim_t{0})}) {
    const rlimit limit{most, most};
    setrlimit(resource, &limit);  // Fails only if the limit is lower already.
  }
  // If the machine runs short of memory, names are the cheapest thing to lose.
  if (const auto score = open_file("/proc/self/oom_score_adj", O_WRONLY))
    (void)write_all(score->get(), "1000");
}

bool become_nobody() {
  return setgroups(0, nullptr) == 0 && setresgid(kNobody, kNobody, kNobody) == 0 &&
         setresuid(kNobody, kNobody, kNobody) == 0;
}

bool drop_capabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  return syscall(SYS_capset, &header, none.data()) == 0;
}

bool filter_system_calls() {
  std::vector<sock_filter> code = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                   BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const uint32_t call : kAllowedCalls) {
    code.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  }
  code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM));
  const sock_fprog program{static_cast<uint16_t>(code.size()), code.data()};
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

}  // namespace

Result<> enter_sandbox() {
  limit_resources();
  const bool is_unprivileged = become_nobody() || geteuid() != 0;
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // A change of user clears it.
  if (!drop_capabilities() || prctl(PR_SET_DUMPABLE, 0) != 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) {
    return fail_errno("cannot drop privileges");
  }
  // A user namespace may have no `nobody`, and a kernel no seccomp; one of the two must hold.
  if (!filter_system_calls() && !is_unprivileged) return fail_errno("cannot confine the worker");
  return {};
}

}  // namespace allocprof::stacks
