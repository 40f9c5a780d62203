// The programs that every capture loads, and the daemon's commands.
#include <asm-generic/errno-base.h>

#include "bpf/core/allocators.bpf.h"
#include "bpf/core/cost.bpf.h"
#include "bpf/core/gate.bpf.h"
#include "bpf/core/lineage.bpf.h"

// On overlayfs, stat describes the overlay; only a mapping leads to the file that uprobes are keyed by. Its
// device and number would not name it either: the subvolumes of a btrfs share one device, and repeat numbers.
static long identify_file(struct task_struct* task, struct vm_area_struct* area, void* unused) {
  (void)task;
  (void)unused;
  struct ap_globals* all = get_globals();
  if (!all) return 0;
  all->file_address = (__u64)BPF_CORE_READ(area, vm_file, f_inode);
  all->file_inode = BPF_CORE_READ(area, vm_file, f_inode, i_ino);
  return 0;
}

static __always_inline int track(struct ap_globals* all, __u32 pid) {
  const struct ap_process process = {.settings = all->new_settings, .generation = next_generation(all)};
  const long error = bpf_map_update_elem(&processes, &pid, &process, BPF_NOEXIST);
  return error ? (int)error : (int)process.generation;
}

// A thread may be reading the interpreter, so its slot, which makes it valid, is written last.
static __always_inline int set_interpreter(struct ap_process* process, struct ap_interpreter* interpreter) {
  if (process->interpreter.walker_slot || process->generation != interpreter->generation) return 0;
  const __u8 slot = interpreter->walker_slot;
  interpreter->walker_slot = 0;
  process->interpreter = *interpreter;
  barrier();
  process->interpreter.walker_slot = slot;
  return 0;
}

static __always_inline int set_paused(const struct caller* target, bool paused) {
  const struct ap_window* asked = &target->globals->new_window;
  struct ap_process* process = target->process;
  if (process->generation != asked->header.generation) return -ESRCH;
  // The ring must show the change, or the daemon would trust what it should not.
  struct ap_window* event = bpf_ringbuf_reserve(&ring, sizeof *event, 0);
  if (!event) return -ENOSPC;
  const __u8 allocator = asked->header.allocator;
  fill_header(&event->header, target, paused ? AP_PAUSED : AP_RESUMED, allocator);
  event->header.flags = asked->header.flags;
  event->scales = asked->scales;
  submit(target->globals, event, true);

  for (__u8 word = 0; word < 4; word++) {
    const __u64 bits = allocator == 0 ? ~0ULL : (__u64)(allocator >> 6 == word) << (allocator & 63);
    process->paused[word] = paused ? process->paused[word] | bits : process->paused[word] & ~bits;
  }
  process->interpreter.resumptions += !paused;
  process->has_trapped_while_paused = false;
  // Without their breakpoints, these instructions are the program's own again.
  __builtin_memset(process->costly.probes, 0, sizeof process->costly.probes);
  process->costly.last_return = 0;
  return 0;
}

SEC("raw_tp")
int control(struct bpf_raw_tracepoint_args* context) {
  const __u64 command = context->args[0], operand = context->args[1];
  const __u32 pid = operand;
  struct caller target = {.globals = get_globals(), .pid = pid};
  if (!target.globals) return -EINVAL;
  if (command == AP_TRACK) return track(target.globals, pid);
  if (command == AP_IDENTIFY_FILE) {
    return (int)bpf_find_vma(bpf_get_current_task_btf(), operand, identify_file, NULL, 0);
  }

  target.process = bpf_map_lookup_elem(&processes, &pid);
  if (!target.process) return -ESRCH;
  if (command == AP_CONFIGURE) {
    target.process->settings = target.globals->new_settings;
    return 0;
  }
  if (command == AP_SET_INTERPRETER) return set_interpreter(target.process, &target.globals->new_interpreter);
  if (command != AP_SET_GATE) return set_paused(&target, command == AP_PAUSE);
  target.process->costly.gate_start = target.globals->new_gate.gate_start;
  target.process->costly.gate_bytes = target.globals->new_gate.gate_bytes;
  return 0;
}
