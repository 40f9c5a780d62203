// The few kernel fields that the programs read. CO-RE finds their offsets at load time, so building needs
// neither kernel headers nor BTF.
#pragma once

#include <linux/types.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
  unsigned int inum;
};
struct pid_namespace {
  struct ns_common ns;
};
struct upid {
  int nr;
  struct pid_namespace* ns;
};
struct pid {
  unsigned int level;
  struct upid numbers[1];
};
struct inode {
  unsigned long i_ino;
};
struct file {
  struct inode* f_inode;
};
struct vm_area_struct {
  struct file* vm_file;
};
struct xol_area {
  unsigned long vaddr;
};
struct uprobes_state {
  struct xol_area* xol_area;
};
struct mm_struct {
  unsigned long start_stack, arg_start, arg_end;
  struct uprobes_state uprobes_state;
};
struct return_instance {
  unsigned long stack, orig_ret_vaddr;
  struct return_instance* next;
};
struct uprobe_task {
  struct return_instance* return_instances;
};
typedef struct {
  int counter;
} atomic_t;
struct signal_struct {
  atomic_t live;
  int group_exit_code;
  unsigned int flags;
  struct mm_struct* oom_mm;
};
struct thread_struct {
  unsigned long fsbase;
};
struct task_struct {
  int pid, tgid, exit_code;
  struct pid* thread_pid;
  struct task_struct *group_leader, *real_parent;
  struct mm_struct* mm;
  struct signal_struct* signal;
  struct uprobe_task* utask;
  unsigned long sas_ss_sp, sas_ss_size, nvcsw, nivcsw;
  struct thread_struct thread;
  struct perf_event_context* perf_event_ctxp;
};

typedef struct {
  unsigned int val;
} kuid_t;
typedef struct {
  unsigned int val;
} kgid_t;
struct user_namespace {
  kuid_t owner;
};
struct cred {
  kuid_t uid, suid, euid;
  kgid_t gid, sgid, egid;
  struct user_namespace* user_ns;
  struct {
    __u64 val;
  } cap_permitted;
};
struct task_struct___credentials {
  const struct cred* cred;
};
// Whether a process is dumpable is in one of three places, newest first.
enum task_dumpable { TASK_DUMPABLE_OWNER = 1 };
struct task_exec_state {
  enum task_dumpable dumpable;
};
struct task_struct___exec_state {
  struct task_exec_state* exec_state;
};
struct mm_struct___flag_words {
  struct {
    unsigned long __mm_flags[1];  // NOLINT(bugprone-reserved-identifier): the kernel's name.
  } flags;
};
struct mm_struct___one_flag_word {
  unsigned long flags;
};

struct task_struct___before_6_2 {
  struct perf_event_context* perf_event_ctxp[2];  // Hardware, software.
};

#pragma clang attribute pop

// Part of the x86-64 ABI.
struct pt_regs {
  __u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, cs, flags, sp, ss;
};

enum { SIGNAL_GROUP_EXIT = 4, PAGE_BYTES = 4096 };
