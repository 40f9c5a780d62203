// Reports anonymous and shared memory as it is mapped, and page faults, for the profiles below the allocator.
//
// Any tracepoint on a system call puts every call of every process on a slower path. So a call is followed
// from taking the lock on its mappings to letting it go, and its outcome is read from what it did meanwhile.
// That also puts the records in the order of the changes.
#include <asm/unistd_64.h>
#include <linux/mman.h>

#include "bpf/core/stack.bpf.h"
#include "bpf/pages/page_events.h"
#include "bpf/pages/page_types.h"

// What a thread's system call has done since it took the lock.
struct change {
  __u64 pages_before, break_before;
  __u64 found, found_length;      // The free range that the kernel chose, if it had to.
  __u64 area_first, area_last;    // The last area stored.
  bool is_open, from_top, wrote;  // `wrote`: to the tree of areas.
  bool stored_writable, stored_unwritable, stored_file;
  bool is_shared_memory;  // Of the last area stored.
};

struct thread_pages {
  struct pt_regs regs;
  struct change change;
  __u64 last_fault;
  __s64 anonymous_pages;
};

THREAD_STORAGE(struct thread_pages, page_threads);
WALKER_TABLE(on_unlock);
WALKER_TABLE(on_fault);

static __always_inline struct thread_pages* thread_state(__u64 flags) {
  return bpf_task_storage_get(&page_threads, bpf_get_current_task_btf(), NULL, flags);
}

static __always_inline const struct pt_regs* user_registers(void) {
  return (const void*)bpf_task_pt_regs(bpf_get_current_task_btf());
}

static __always_inline const struct mm_struct___pages* own_memory(void) {
  return (const void*)bpf_get_current_task_btf()->mm;
}

static __always_inline __u64 round_up_to(__u64 bytes, __u64 unit) { return (bytes + unit - 1) & ~(unit - 1); }

static __always_inline void emit_range(void* context, const struct caller* caller,
                                       struct thread_pages* thread, enum ap_page_source source, __u64 address,
                                       __u64 length) {
  const struct ap_block block = {.address = address, .size = length};
  emit_interpreted_frames(context, caller, thread->regs.sp, address, source);
  emit_native_stack(&thread->regs, &block, source);
}

static __always_inline void emit_release(const struct caller* caller, struct ap_release release) {
  struct ap_release* event = NULL;
  if (ring_is_below(caller->globals, FREES_BELOW)) event = bpf_ringbuf_reserve(&ring, sizeof *event, 0);
  if (!event) return count_loss(caller, AP_LOST_FREE);
  *event = release;
  fill_header(&event->header, caller, (enum ap_event_kind)AP_RELEASE, 0);
  submit(caller->globals, event, false);
}

// This is needed only on Linux 6.1; see guessed_page_size().
static __always_inline void note_anonymous_pages(struct thread_pages* thread) {
  const struct mm_struct___before_6_2* memory = (const void*)own_memory();
  thread->anonymous_pages = BPF_CORE_READ(memory, rss_stat.count[MM_ANONPAGES].counter);
}

// ---- Mappings

// These programs run for every process. While no target is in a call, this is all that they read.
__s64 open_changes;

static __always_inline struct thread_pages* changing_thread(void) {
  struct thread_pages* thread = open_changes ? thread_state(0) : NULL;
  return thread && thread->change.is_open ? thread : NULL;
}

SEC("raw_tp/mmap_lock_acquire_returned")
int on_lock(struct bpf_raw_tracepoint_args* context) {
  // These are volatile, or the compiler would read the fourth argument of a kernel that has three.
  const volatile __u64* arguments = context->args;
  const __u64 second = arguments[1], third = arguments[2];
  const bool has_four = !bpf_core_field_exists(struct trace_event_raw_mmap_lock, memcg_id);
  const __u64 is_exclusive = has_four ? third : second, is_held = has_four ? arguments[3] : third;
  if (!is_exclusive || !is_held) return 0;
  const struct pt_regs* regs = user_registers();
  const __u64 call = regs->orig_ax;
  if (call != __NR_mmap && call != __NR_munmap && call != __NR_mremap && call != __NR_brk &&
      call != __NR_shmat && call != __NR_shmdt)
    return 0;
  struct caller caller = {};
  if ((__u16)regs->cs != USER_CODE_SEGMENT || !find_caller(&caller)) return 0;

  struct thread_pages* thread = thread_state(BPF_LOCAL_STORAGE_GET_F_CREATE);
  if (!thread) {
    count_loss(&caller, AP_LOST_THREAD_TABLE);
    return 0;
  }
  if (!thread->change.is_open) __sync_fetch_and_add(&open_changes, 1);
  const struct mm_struct___pages* memory = own_memory();
  thread->change =
      (struct change){.pages_before = memory->total_vm, .break_before = memory->brk, .is_open = true};
  return 0;
}

SEC("raw_tp/vm_unmapped_area")
int on_free_range(struct bpf_raw_tracepoint_args* context) {
  struct thread_pages* thread = changing_thread();
  const __s64 address = (__s64)context->args[0];
  const struct vm_unmapped_area_info* search = (void*)context->args[1];
  if (!thread || address < 0) return 0;
  thread->change.found = address;
  thread->change.found_length = BPF_CORE_READ(search, length);
  thread->change.from_top = BPF_CORE_READ(search, flags) & VM_UNMAPPED_AREA_TOPDOWN;
  return 0;
}

SEC("raw_tp/ma_write")
int on_area_stored(struct bpf_raw_tracepoint_args* context) {
  struct thread_pages* thread = changing_thread();
  if (!thread) return 0;
  const struct ma_state* place = (void*)context->args[1];
  const struct vm_area_struct* area = (void*)context->args[3];
  if (BPF_CORE_READ(place, tree) != &own_memory()->mm_mt) return 0;
  struct change* change = &thread->change;
  change->wrote = true;
  if (!area) return 0;
  change->area_first = BPF_CORE_READ(place, index);
  change->area_last = BPF_CORE_READ(place, last);
  const __u64 flags = BPF_CORE_READ((struct vm_area_struct___pages*)area, vm_flags);
  const bool is_writable = flags & VM_WRITE;
  change->stored_writable |= is_writable;
  change->stored_unwritable |= !is_writable;
  const struct inode___pages* inode = (void*)BPF_CORE_READ(area, vm_file, f_inode);
  change->is_shared_memory = flags & VM_MAYSHARE && BPF_CORE_READ(inode, i_sb, s_magic) == TMPFS_MAGIC;
  change->stored_file |= inode && !change->is_shared_memory && !(BPF_CORE_READ(inode, i_flags) & S_PRIVATE);
  return 0;
}

// The kernel searches for more than `length` when it means to start at a huge page inside what it finds.
static __always_inline __u64 chosen_address(const struct change* change, __u64 length, __u64 otherwise) {
  if (!change->found) return otherwise & ~(__u64)(PAGE_BYTES - 1);
  if (change->found_length <= length) return change->found;
  const bool takes_upper_end = change->from_top && change->found_length - length == HUGE_PAGE_BYTES;
  return round_up_to(change->found + takes_upper_end, HUGE_PAGE_BYTES);
}

static __always_inline void end_mmap(void* context, const struct caller* caller, struct thread_pages* thread,
                                     __s64 growth) {
  const struct change* change = &thread->change;
  const __u64 protection = thread->regs.dx, flags = thread->regs.r10;
  __u64 address = thread->regs.di, length = round_up_to(thread->regs.si, PAGE_BYTES);
  if (growth > 0 && (__u64)growth > length) length = growth;  // Rounded up for hugetlbfs.
  // MAP_FIXED may replace as much as it adds. If it fails it may split areas, or unmap them before 6.12.
  const bool stored = protection & PROT_WRITE ? change->stored_writable : change->stored_unwritable;
  const bool succeeded = growth > 0 || (growth == 0 && stored);
  if (!succeeded || !(flags & MAP_ANONYMOUS || change->is_shared_memory)) {
    if (flags & MAP_FIXED && (succeeded || growth < 0))
      emit_release(caller, (struct ap_release){.address = address, .length = length});
    return;
  }
  address = chosen_address(change, length, address);
  // Should a kernel place mappings in some new way, that is a loss and not a wrong address.
  if (address < change->area_first || address + length - 1 > change->area_last)
    return count_loss(caller, AP_LOST_ALLOCATION);
  emit_range(context, caller, thread, AP_FROM_MMAP, address, length);
}

static __always_inline void end_mremap(void* context, const struct caller* caller,
                                       struct thread_pages* thread) {
  const __u64 old_address = thread->regs.di, flags = thread->regs.r10;
  const __u64 old_length = round_up_to(thread->regs.si, PAGE_BYTES);
  const __u64 length = round_up_to(thread->regs.dx, PAGE_BYTES);
  const __u64 address = chosen_address(
      &thread->change, length, flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? thread->regs.r8 : old_address);
  if (flags & MREMAP_FIXED) emit_release(caller, (struct ap_release){.address = address, .length = length});
  emit_release(caller, (struct ap_release){.address = old_address,
                                           .length = old_length,
                                           .moved_to = address,
                                           .moved_length = old_length < length ? old_length : length,
                                           .stays_mapped = flags & MREMAP_DONTUNMAP});
  if (thread->change.stored_file) return;
  emit_range(context, caller, thread, AP_FROM_MREMAP, address, length);
}

static __always_inline void end_brk(void* context, const struct caller* caller, struct thread_pages* thread) {
  const __u64 before = round_up_to(thread->change.break_before, PAGE_BYTES);
  const __u64 after = round_up_to(own_memory()->brk, PAGE_BYTES);
  if (after > before) emit_range(context, caller, thread, AP_FROM_BRK, before, after - before);
  if (after < before) emit_release(caller, (struct ap_release){.address = after, .length = before - after});
}

SEC("raw_tp/mmap_lock_released")
int on_unlock(void* context) {
  struct thread_pages* thread = bpf_core_type_exists(struct mm_rss_stat) ? thread_state(0) : NULL;
  if (thread) note_anonymous_pages(thread);
  thread = changing_thread();
  if (!thread) return 0;
  thread->change.is_open = false;
  __sync_fetch_and_add(&open_changes, -1);
  struct caller caller = {.walkers = &on_unlock_walkers};
  if (!find_caller(&caller)) return 0;
  bpf_probe_read_kernel(&thread->regs, sizeof thread->regs, user_registers());
  const __u64 call = thread->regs.orig_ax;
  const __s64 growth = (__s64)(own_memory()->total_vm - thread->change.pages_before) * PAGE_BYTES;
  if (call == __NR_shmat) {
    // It takes the same path through the kernel, and so is given mmap's arguments.
    thread->regs.di = thread->regs.si;
    thread->regs.si = growth;
    thread->regs.r10 = MAP_ANONYMOUS;
  }
  if (call == __NR_mmap || (call == __NR_shmat && growth > 0)) {
    end_mmap(context, &caller, thread, growth);
  } else if (call == __NR_brk) {
    end_brk(context, &caller, thread);
  } else if (call == __NR_mremap) {
    if (growth != 0 || thread->change.wrote) end_mremap(context, &caller, thread);
  } else if (growth < 0 && call != __NR_shmat) {
    const __u64 length = call == __NR_shmdt ? (__u64)-growth : round_up_to(thread->regs.si, PAGE_BYTES);
    emit_release(&caller, (struct ap_release){.address = thread->regs.di, .length = length});
  }
  return 0;
}

// ---- Page faults

// One page of each run is taken, always the same one: a page that is touched anew replaces its old record.
static __always_inline bool is_sampled_page(__u64 address, __u32 salt) {
  const __u64 page = address / PAGE_BYTES;
  __u64 bits = (page / AP_PAGE_SAMPLING + salt) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ bits >> 32) * 0xbf58476d1ce4e5b9ULL;
  return (bits >> 40) % AP_PAGE_SAMPLING == page % AP_PAGE_SAMPLING;
}

// Linux 6.1 does not tell programs the size of a page. A huge one shows as a jump in the resident size.
static __always_inline __u64 guessed_page_size(__u64 address) {
  struct thread_pages* thread = thread_state(BPF_LOCAL_STORAGE_GET_F_CREATE);
  if (!thread) return PAGE_BYTES;
  const __s64 before = thread->anonymous_pages;
  note_anonymous_pages(thread);
  if (thread->anonymous_pages - before < HUGE_PAGE_BYTES / PAGE_BYTES) return PAGE_BYTES;
  const char* first = (const char*)(address & ~(__u64)(HUGE_PAGE_BYTES - 1));
  char byte;
  const bool is_whole =
      !bpf_probe_read_user(&byte, 1, first) && !bpf_probe_read_user(&byte, 1, first + HUGE_PAGE_BYTES - 1);
  return is_whole ? HUGE_PAGE_BYTES : PAGE_BYTES;
}

static long note_file(struct task_struct* task, struct vm_area_struct* area, bool* is_file) {
  (void)task;
  *is_file = area->vm_file != NULL;
  return 0;
}

// The public part of a perf program's context.
struct bpf_perf_event_data {
  struct pt_regs regs;
  __u64 sample_period, addr;
};

// Runs once a minor fault has been served.
SEC("perf_event")
int on_fault(struct bpf_perf_event_data* context) {
  const __u64 address = context->addr;
  const struct ap_globals* all = get_globals();
  if (!all) return 0;
  __u64 size = bpf_core_type_exists(struct mm_rss_stat)
                   ? guessed_page_size(address)
                   : BPF_CORE_READ((struct bpf_perf_event_data_kern*)context, data, data_page_size);
  if (size <= PAGE_BYTES) {
    if (!is_sampled_page(address, all->daemon_pid)) return 0;
    size = PAGE_BYTES;
  }
  // An exec touches the new image's pages while the old one still has the name.
  const struct pt_regs* regs = user_registers();
  struct caller caller = {.walkers = &on_fault_walkers};
  if (regs->orig_ax == __NR_execve || regs->orig_ax == __NR_execveat || !find_caller(&caller)) return 0;
  struct thread_pages* thread = thread_state(BPF_LOCAL_STORAGE_GET_F_CREATE);
  if (!thread) return 0;

  // A thread can have several of our events.
  struct task_struct* task = bpf_get_current_task_btf();
  const __u64 fault = ((struct task_struct___pages*)task)->min_flt;
  if (fault == thread->last_fault) return 0;
  thread->last_fault = fault;
  bool is_file = false;
  bpf_find_vma(task, address, note_file, &is_file, 0);
  if (is_file) return 0;
  bpf_probe_read_kernel(&thread->regs, sizeof thread->regs, regs);
  emit_range(context, &caller, thread, AP_FROM_FAULT, address & ~(size - 1), size);
  return 0;
}
