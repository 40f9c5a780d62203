// The kernel fields that only the programs below the allocator read. CO-RE ignores a name from "___" on.
#pragma once

#include "bpf/core/kernel_types.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct maple_tree {
  unsigned int ma_flags;
};
struct ma_state {
  struct maple_tree* tree;
  unsigned long index, last;
};
struct mm_struct___pages {
  struct maple_tree mm_mt;
  unsigned long total_vm, brk;
};
struct vm_area_struct___pages {
  unsigned long vm_flags;
};
struct super_block___pages {
  unsigned long s_magic;
};
struct inode___pages {
  unsigned int i_flags;
  struct super_block___pages* i_sb;
};
struct task_struct___pages {
  unsigned long min_flt;
};
struct vm_unmapped_area_info {
  unsigned long flags, length;
};
// Exists from the release in which the mmap_lock tracepoints lost their second argument.
struct trace_event_raw_mmap_lock {
  __u64 memcg_id;
};
struct perf_sample_data {
  __u64 addr, data_page_size;
};
struct bpf_perf_event_data_kern {
  struct perf_sample_data* data;
};

struct atomic64___pages {
  __s64 counter;
};
struct mm_rss_stat {
  struct atomic64___pages count[4];
};
struct mm_struct___before_6_2 {
  struct mm_rss_stat rss_stat;
};

#pragma clang attribute pop

enum {
  HUGE_PAGE_BYTES = 2 << 20,
  USER_CODE_SEGMENT = 0x33,  // Of a 64-bit program.
  VM_WRITE = 2,
  VM_MAYSHARE = 0x80,
  VM_UNMAPPED_AREA_TOPDOWN = 1,
  S_PRIVATE = 1 << 9,        // An inode that only backs shared anonymous memory.
  TMPFS_MAGIC = 0x01021994,  // Also of memfd, System V and shared anonymous memory.
  MM_ANONPAGES = 1,
};
