// Follows forks, execs and exits. The table of processes is kept here, in the kernel, so that a child is
// tracked before it first runs and none of its calls is missed.
#pragma once

#include "bpf/core/allocators.bpf.h"

static __always_inline __u32 next_generation(struct ap_globals* all) {
  return (__sync_fetch_and_add(&all->last_generation, 1) & 0x3fffffff) + 1;
}

// A new entry is copied from this one, which is too large to build on BPF's stack of 512 bytes.
struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, struct ap_process);
} empty_process SEC(".maps");

// Null if the table is full, or `how` forbids replacing the entry that is there.
static __always_inline struct ap_process* add_process(__u32 pid, __u64 how) {
  const __u32 first = 0;
  const struct ap_process* empty = bpf_map_lookup_elem(&empty_process, &first);
  if (!empty || bpf_map_update_elem(&processes, &pid, empty, how)) return NULL;
  return bpf_map_lookup_elem(&processes, &pid);
}

static __always_inline void* reserve_lineage(const struct caller* caller, __u64 bytes) {
  void* event = bpf_ringbuf_reserve(&ring, bytes, 0);
  if (!event) count_loss(caller, AP_LOST_LINEAGE);
  return event;
}

static __always_inline void emit_notice(const struct caller* caller, enum ap_event_kind kind) {
  struct ap_header* event = reserve_lineage(caller, sizeof *event);
  if (!event) return;
  fill_header(event, caller, kind, 0);
  submit(caller->globals, event, kind != AP_CANDIDATE || !caller->globals->is_limiting_starts);
}

static __always_inline bool may_wait(const struct ap_globals* all, const struct ap_settings* settings) {
  return all->is_limiting_starts && settings->flags & AP_MAY_WAIT;
}

SEC("raw_tp/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args* context) {
  const struct task_struct* parent = (void*)context->args[0];
  const struct task_struct* child = (void*)context->args[1];
  struct caller caller = {};
  if (!find_caller(&caller) || BPF_CORE_READ(child, tgid) == BPF_CORE_READ(parent, tgid)) return 0;

  const __u32 child_pid = visible_pid(caller.globals, child);
  struct ap_process process = {.settings = caller.process->settings,
                               .generation = next_generation(caller.globals),
                               .costly = caller.process->costly,
                               .pace = caller.process->pace,
                               .interpreter = caller.process->interpreter};
  __builtin_memcpy(process.paused, caller.process->paused, sizeof process.paused);
  const bool has_paused = process.paused[0] | process.paused[1] | process.paused[2] | process.paused[3];
  __u16 flags = BPF_CORE_READ(child, mm) == BPF_CORE_READ(parent, mm) ? AP_SHARES_MEMORY : 0;
  if (!(process.settings.flags & AP_FOLLOW_CHILDREN)) {
    process.settings.flags |= AP_UNTIL_EXEC;
    if (!flags) flags = AP_UNFOLLOWED;
  }
  if (!(flags & AP_UNFOLLOWED) && bpf_map_update_elem(&processes, &child_pid, &process, BPF_ANY)) {
    count_loss(&caller, AP_LOST_PROCESS_TABLE);
    flags |= AP_UNFOLLOWED;
  }

  struct ap_fork* event = reserve_lineage(&caller, sizeof *event);
  if (!event) return 0;
  fill_header(&event->header, &caller, AP_FORK, 0);
  event->header.flags = flags | (has_paused ? AP_IS_PAUSED : 0) | guarded_unless_dumpable();
  event->header.tid = visible_id(caller.globals, parent);
  event->child_pid = child_pid;
  event->child_generation = process.generation;
  submit(caller.globals, event, !may_wait(caller.globals, &process.settings));
  return 0;
}

// An untracked process has exec'd: true if it is tracked from now on.
static __always_inline bool start_tracking(struct caller* caller, __u32 parent_pid) {
  struct ap_globals* all = caller->globals;
  const __u32 pid = caller->pid;
  if (!pid || pid == all->daemon_pid || parent_pid == all->daemon_pid) return false;
  if (!all->track_at_exec) {
    if (all->report_candidates) emit_notice(caller, AP_CANDIDATE);
    return false;
  }
  caller->process = add_process(pid, BPF_NOEXIST);
  if (!caller->process) {
    count_loss(caller, AP_LOST_PROCESS_TABLE);
    return false;
  }
  caller->process->settings = all->exec_settings;
  return true;
}

static __always_inline void note_command_line(struct ap_exec* event, const struct task_struct* task) {
  const __u64 start = BPF_CORE_READ(task, mm, arg_start);
  __u64 length = BPF_CORE_READ(task, mm, arg_end) - start;
  barrier_var(length);
  if (length > AP_COMMAND_LINE_BYTES) length = AP_COMMAND_LINE_BYTES;
  event->command_line_length = bpf_probe_read_user(event->command_line, length, (void*)start) ? 0 : length;
  bpf_get_current_comm(event->comm, sizeof event->comm);
}

static __always_inline bool has_perf_events(const struct task_struct* task) {
  if (bpf_core_field_exists(task->perf_event_ctxp)) return BPF_CORE_READ(task, perf_event_ctxp) != NULL;
  return BPF_CORE_READ((const struct task_struct___before_6_2*)task, perf_event_ctxp[1]) != NULL;
}

SEC("raw_tp/sched_process_exec")
int on_exec(struct bpf_raw_tracepoint_args* context) {
  const struct task_struct* task = (void*)context->args[0];
  struct caller caller = {};
  const bool tracked = find_caller(&caller);
  if (!caller.globals || !(tracked || caller.globals->report_candidates)) return 0;
  const __u32 parent_pid = visible_pid(caller.globals, BPF_CORE_READ(task, real_parent));
  if (!tracked && !start_tracking(&caller, parent_pid)) return 0;

  struct ap_process* process = caller.process;
  const struct ap_usage old_usage = process->usage;
  const __u32 old_generation = process->generation;
  const bool unfollowed = process->settings.flags & AP_UNTIL_EXEC;
  process->generation = next_generation(caller.globals);
  const bool waits = may_wait(caller.globals, &process->settings);
  for (int word = 0; word < 4; word++) process->paused[word] = waits ? ~0ULL : 0;
  process->has_trapped_while_paused = false;
  process->costly = (struct ap_costly_code){};
  process->usage = (struct ap_usage){};
  process->pace = (struct ap_pace){};
  process->interpreter.walker_slot = 0;
  bpf_task_storage_delete(&threads, bpf_get_current_task_btf());

  struct ap_exec* event = reserve_lineage(&caller, sizeof *event);
  if (event) {
    fill_header(&event->header, &caller, AP_EXEC, 0);
    event->header.flags = (unfollowed ? AP_UNFOLLOWED : 0) | (has_perf_events(task) ? 0 : AP_NO_PERF_EVENTS);
    if (waits) event->header.flags |= AP_IS_PAUSED;
    event->header.flags |= guarded_if_privileged();
    event->old_usage = old_usage;
    event->old_generation = old_generation;
    event->parent_pid = parent_pid;
    event->uid = bpf_get_current_uid_gid();
    note_command_line(event, task);
    submit(caller.globals, event, !waits);
  }
  const __u32 pid = caller.pid;
  if (unfollowed) bpf_map_delete_elem(&processes, &pid);
  return 0;
}

SEC("raw_tp/sched_process_exit")
int on_exit(struct bpf_raw_tracepoint_args* context) {
  const struct task_struct* task = (void*)context->args[0];
  struct caller caller = {};
  if (!find_caller(&caller)) return 0;
  const struct signal_struct* signal = BPF_CORE_READ(task, signal);
  const bool group_exit = BPF_CORE_READ(signal, flags) & SIGNAL_GROUP_EXIT;
  if (BPF_CORE_READ(signal, live.counter) > 0) {
    if (!group_exit && BPF_CORE_READ(task, group_leader) == task) emit_notice(&caller, AP_LEADER_EXIT);
    return 0;
  }

  const bool is_urgent = !may_wait(caller.globals, &caller.process->settings);
  struct ap_exit exit = {.usage = caller.process->usage};
  fill_header(&exit.header, &caller, AP_EXIT, 0);
  exit.header.flags = (BPF_CORE_READ(signal, oom_mm) ? AP_OOM_KILLED : 0) | guarded_unless_dumpable();
  exit.wait_status = group_exit ? BPF_CORE_READ(signal, group_exit_code) : BPF_CORE_READ(task, exit_code);
  // The last two threads can both get here; the one that deletes the entry reports.
  const __u32 pid = caller.pid;
  if (bpf_map_delete_elem(&processes, &pid)) return 0;
  caller.process = NULL;
  struct ap_exit* event = reserve_lineage(&caller, sizeof *event);
  if (!event) return 0;
  *event = exit;
  submit(caller.globals, event, is_urgent);
  return 0;
}

static __always_inline int report_candidate(const struct task_struct* task) {
  struct caller caller = {.globals = get_globals()};
  if (!caller.globals || !caller.globals->report_candidates || !BPF_CORE_READ(task, mm)) return 0;
  caller.pid = visible_pid(caller.globals, task);
  if (caller.pid) emit_notice(&caller, AP_CANDIDATE);
  return 0;
}

// Attached only while there are selectors.
SEC("raw_tp/cgroup_attach_task")
int on_cgroup_change(struct bpf_raw_tracepoint_args* context) {
  return report_candidate((void*)context->args[2]);
}

SEC("raw_tp/task_rename")
int on_rename(struct bpf_raw_tracepoint_args* context) {
  const struct task_struct* task = (void*)context->args[0];
  return BPF_CORE_READ(task, group_leader) == task ? report_candidate(task) : 0;
}
