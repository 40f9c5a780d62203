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

// This is not THREAD_STORAGE, because it is used in an interrupt. Of two programs that give a thread its
// first storage at once, the kernel fails one, and that would be the probe which the timer interrupted.
// Threads that share a place only go uncounted.
enum { KNOWN_THREADS = 16384 };
struct known_thread {
  __u32 tid;
  __u32 switches;
};
struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, KNOWN_THREADS);
  __type(key, __u32);
  __type(value, struct known_thread);
} known_switches SEC(".maps");

// The perf events that follow a process are switched in and out with each of its threads.
static __always_inline void count_switches(const struct caller* caller) {
  const __u32 place = caller->tid % KNOWN_THREADS;
  struct known_thread* known = bpf_map_lookup_elem(&known_switches, &place);
  if (!known) return;
  const struct task_struct* task = bpf_get_current_task_btf();
  const __u32 switches = task->nvcsw + task->nivcsw, before = known->switches;
  // A lower count is that of a new thread with an old one's number.
  if (known->tid == caller->tid && switches > before)
    __sync_fetch_and_add(&caller->process->usage.switches, switches - before);
  *known = (struct known_thread){caller->tid, switches};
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
  count_switches(&caller);
  if (regs.ip - process->costly.gate_start < process->costly.gate_bytes) {
    __sync_fetch_and_add(&process->usage.gate_ticks, 1);
  } else if (is_in_trap(&process->costly, &regs)) {
    __sync_fetch_and_add(&process->usage.trap_ticks, 1);
  }
  return 0;
}
