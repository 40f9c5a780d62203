#include "daemon/capture/features.h"

#include <bpf/bpf.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "daemon/capture/attach_calls.h"
#include "daemon/capture/programs.h"

namespace allocprof::capture {
namespace {

constexpr long kUretprobeSyscall = 335;

// Makes that call in a throwaway child, under a filter that refuses it or under none. True if it was refused.
bool uretprobe_call_is_refused(bool filtered) {
  const int refusal = filtered ? EDOM : ENOSYS;
  const pid_t child = fork();
  if (child == 0) {
    std::array<sock_filter, 4> code{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kUretprobeSyscall, 0, 1),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
    const sock_fprog filter{code.size(), code.data()};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (filtered) prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
    // Outside the trampoline, the real call answers with SIGILL.
    (void)signal(SIGILL, [](int) { _exit(0); });
    _exit(syscall(kUretprobeSyscall) == -1 && errno == refusal ? 1 : 0);
  }
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 1;
}

}  // namespace

Result<> check_privileges() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> capabilities{};
  syscall(SYS_capget, &header, capabilities.data());
  if ((capabilities[0].effective & CAP_TO_MASK(CAP_SYS_ADMIN)) != 0) return {};
  return fail("placing probes needs root (CAP_SYS_ADMIN); run it with sudo", EPERM);
}

Result<> check_btf() {
  std::array<char, 1> first{};
  const Fd btf(open("/sys/kernel/btf/vmlinux", O_RDONLY | O_CLOEXEC));
  if (btf && read(btf.get(), first.data(), first.size()) == 1) return {};
  return fail(
      "the kernel has no BTF at /sys/kernel/btf/vmlinux; boot one built with CONFIG_DEBUG_INFO_BTF, or mount "
      "/sys");
}

// With fewer, libbpf's own trials fail, and it takes the kernel for an old one.
Result<> check_descriptors() {
  constexpr rlim_t kFewest = 32;
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur >= kFewest) return {};
  return fail("the limit on open files is too low to load the kernel programs; raise it with ulimit -n",
              EMFILE);
}

Result<> check_proc() {
  std::array<char, 32> self{};
  if (readlink("/proc/self", self.data(), self.size() - 1) > 0 && std::to_string(getpid()) == self.data())
    return {};
  return fail("/proc is missing or shows another pid namespace; mount this one's (unshare --mount-proc)");
}

bool kernel_has_sessions() {
  const std::array<bpf_insn, 2> nothing{
      {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}}};
  const bpf_prog_load_opts options{.sz = sizeof options,
                                   .expected_attach_type = static_cast<bpf_attach_type>(kUprobeSession)};
  const Fd program(
      bpf_prog_load(BPF_PROG_TYPE_KPROBE, nullptr, "Dual MIT/GPL", nothing.data(), nothing.size(), &options));
  if (!program) return false;
  // Only a kernel that knows sessions gets as far as objecting to a folder.
  const auto link = link_uprobes(program.get(), kUprobeSession, "/", {0}, 0, getpid());
  return !link && link.error().code == EBADF;
}

bool return_probes_pass_seccomp() {
  return !uretprobe_call_is_refused(true) || uretprobe_call_is_refused(false);
}

// The system call and the handling of shadow stacks came in one series of patches.
bool return_probes_pass_shadow_stacks() { return !uretprobe_call_is_refused(false); }

bool inherited_events_stay_put() {
  perf_event_attr attributes = dummy_event();
  attributes.inherit = 1;
  attributes.sample_type = kUnswappableSampleType;
  return open_perf_event(attributes, 0, -1).has_value();
}

}  // namespace allocprof::capture
