// Measures, in the target, what being observed costs it. A trap in a real server takes several times as long
// as one in a calibration loop, whose caches are warm, and most of it passes before and after our programs
// run, so it cannot be timed from within. Instead, each timer interrupt that the machine takes anyway notes
// where it found the process.
#pragma once

#include "bpf/core/allocators.bpf.h"

static __always_inline bool is_in_trap(const struct ap_costly_code* costly, const struct pt_regs* regs) {
  // Newer kernels enter some probes through a system call.
  enum { SYS_URETPROBE = 335, SYS_UPROBE = 336 };
  if ((__s64)regs->orig_ax >= 0) return regs->orig_ax == SYS_URETPROBE || regs->orig_ax == SYS_UPROBE;
  // The kernel single-steps instructions in the page that holds the return trampoline.
  if (regs->ip - trampoline() < PAGE_BYTES) return true;
  // During a trap the saved address is the breakpoint's or the next instruction's. An interrupt that was held
  // off while the kernel returned is taken there too.
  enum { LONGEST_PROBED_INSTRUCTION = 7 };
  const __u32 ip = regs->ip;
  for (int place = 0; place < AP_RECENT_PROBES; place++) {
    if (costly->probes[place] && ip - costly->probes[place] <= LONGEST_PROBED_INSTRUCTION) return true;
  }
  return ip == costly->last_return;
}

THREAD_STORAGE(__u64, known_switches);

// The perf events that follow a process are switched in and out with each of its threads.
static __always_inline void count_switches(struct ap_usage* usage) {
  struct task_struct* task = bpf_get_current_task_btf();
  __u64* known = bpf_task_storage_get(&known_switches, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
  if (!known) return;
  const __u64 switches = task->nvcsw + task->nivcsw;
  if (*known) __sync_fetch_and_add(&usage->switches, switches - *known);
  *known = switches;
}

SEC("raw_tp/hrtimer_expire_entry")
int on_timer(void* context) {
  (void)context;
  struct caller caller = {};
  if (!find_caller(&caller)) return 0;
  // The registers with which the thread last entered the kernel, by this interrupt or before it.
  struct pt_regs regs = {};
  const void* saved = (const void*)bpf_task_pt_regs(bpf_get_current_task_btf());
  if (bpf_probe_read_kernel(&regs, sizeof regs, saved)) return 0;
  struct ap_process* process = caller.process;
  __sync_fetch_and_add(&process->usage.ticks, 1);
  count_switches(&process->usage);
  if (regs.ip - process->costly.gate_start < process->costly.gate_bytes) {
    __sync_fetch_and_add(&process->usage.gate_ticks, 1);
  } else if (is_in_trap(&process->costly, &regs)) {
    __sync_fetch_and_add(&process->usage.trap_ticks, 1);
  }
  return 0;
}
