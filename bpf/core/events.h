// The contract between the kernel programs and the daemon: the records in the ring, the values in the maps,
// and the commands that the daemon sends. It is C, since both sides compile it.
#pragma once

#include <linux/types.h>

// ---- Ring records

enum ap_event_kind {
  AP_ALLOCATION = 1,  // ap_allocation
  AP_FREE,            // ap_free
  AP_FORK,            // ap_fork
  AP_EXEC,            // ap_exec
  AP_EXIT,            // ap_exit
  AP_USAGE,           // ap_report, every AP_USAGE_STEP traps, and at the first trap of a paused allocator
  AP_PAUSED,          // ap_window: no event of the header's allocator follows in this process, until
  AP_RESUMED,         // ap_window
  AP_GATE_NOTICE,     // ap_gate_notice
  AP_LEADER_EXIT,     // ap_header: the main thread has gone and others run on
  AP_CANDIDATE,       // ap_header: a process has exec'd, been renamed or changed cgroup, so a rule may match
  AP_HEAP_RELEASED,   // ap_report: blocks were freed without being named
};

struct ap_header {
  __u8 kind;
  __u8 allocator;
  __u16 flags;
  __u32 pid;         // In the daemon's pid namespace, as are all pids here.
  __u32 generation;  // Names the process image; changes at every fork and exec.
  __u32 tid;
  __u64 time;  // CLOCK_MONOTONIC
};

enum {
  AP_MAX_STACK_BYTES = 65536,
  AP_MAX_DIVERTED = 8,
  AP_COMM_BYTES = 16,
  AP_COMMAND_LINE_BYTES = 1024,
  AP_USAGE_STEP = 256,
};

struct ap_diverted_return {
  __u64 slot;
  __u64 address;
};

// Ends a record, and is followed by the stack's bytes: those of segment 0, then at `second_offset` segment 1.
struct ap_stack {
  __u64 ip;
  __u64 registers[16];  // By DWARF number.
  __u64 base[2];
  __u32 length[2];
  __u32 second_offset;
  __u16 ip_is_return_address;
  __u16 diverted_count;
  struct ap_diverted_return diverted[AP_MAX_DIVERTED];
};

struct ap_block {
  __u64 address;
  __u64 size;
  __u32 interval;       // The mean sampling interval that chose it; 0 if every call is taken.
  __u16 stratum;        // See strata.h; 0 if one interval applies to all calls.
  __u16 level;          // That of the stratum, once this sample has been counted.
  __u64 weighted_size;  // If not 0, the bytes that it stands for, as a program that samples itself says.
  __u64 old_address;    // The block that a resize released, or 0.
  __u64 started;        // When that resize began.
  __u64 alignment;      // As requested, or 0; but see size_hints.h.
  __u64 word_before;    // Where some allocators keep the block's real size.
};

struct ap_allocation {
  struct ap_header header;
  struct ap_block block;
  struct ap_stack stack;
};

struct ap_free {
  struct ap_header header;
  __u64 address;
  // A resize is reported when it returns. By then the address may hold a younger block, which must stay.
  __u64 born_before;
};

// In place of an allocator's number: whichever one the process's gate stands in front of.
enum { AP_GATE_ALLOCATOR = 255 };
// In place of an allocator's number: the interpreter whose objects the gate samples. In the arguments of the
// gate's probes, this bit of an address marks such an object.
enum { AP_OBJECT_ALLOCATOR = 250, AP_OBJECT_BIT = 63 };

// In place of an allocator's number: where a new mapping or page came from.
enum ap_page_source { AP_FROM_FAULT = 251, AP_FROM_BRK, AP_FROM_MMAP, AP_FROM_MREMAP };

static inline int is_page_source(__u8 allocator) {
  return allocator >= AP_FROM_FAULT && allocator <= AP_FROM_MREMAP;
}

// See gate/notices.h.
struct ap_gate_notice {
  struct ap_header header;
  __u64 notice;
  __u64 value;
};

// Traps are counted in a few slots, so that the daemon can pause the costly allocator and no other.
// Allocators that share a slot are charged for each other's traps.
enum { AP_USAGE_SLOTS = 8, AP_GATE_SLOT = 0 };

static inline __u32 ap_usage_slot(__u8 allocator) {
  return allocator == AP_GATE_ALLOCATOR ? AP_GATE_SLOT : 1 + (allocator + 6U) % (AP_USAGE_SLOTS - 1);
}

// Totals of one image.
struct ap_usage {
  __u64 traps[AP_USAGE_SLOTS];
  // Timer interrupts that found the process running; and of those, how many found it in a trap, or in the
  // gate. See cost.bpf.h.
  __u64 ticks;
  __u64 trap_ticks;
  __u64 gate_ticks;
  __u64 switches;  // Context switches, as of each thread's last timer interrupt.
  __u64 lost;
  __u64 passed_over_at;  // The interval at which sampling last passed over a call; 0 if it never has.
};

struct ap_report {
  struct ap_header header;
  struct ap_usage usage;
};

enum ap_window_flags {
  AP_MISSES_FREES = 1,  // Pause: nothing else reports the allocator's calls meanwhile.
  AP_OPENS_WINDOW = 2,  // Resume: what follows is to be scaled by the next ap_window.
};

// In the scales of an ap_window, this stands for 1.
enum { AP_SCALE_ONE = 1 << 16 };

// How to count the window that ends here, if the allocator has one open. The daemon chooses the scales, and
// sends them through the ring so that they stay with their window however far behind its reader is.
struct ap_scales {
  __u64 amount;
  __u64 added_variance;  // Relative to the square of the scaled amount.
};

struct ap_window {
  struct ap_header header;  // An allocator of 0 means all.
  struct ap_scales scales;
};

enum ap_lineage_flags {
  AP_SHARES_MEMORY = 1,   // Fork: vfork or CLONE_VM.
  AP_UNFOLLOWED = 2,      // Fork, exec: the new image is not tracked.
  AP_OOM_KILLED = 4,      // Exit.
  AP_NO_PERF_EVENTS = 8,  // Exec: the task has none; gaining privileges removes them.
  AP_IS_PAUSED = 16,      // Fork, exec: some allocator is. Usage: the one that trapped is.
  AP_GUARDED = 32,        // Any, and allocations: the kernel would not let the process's user debug it.
};

// The header names the parent.
struct ap_fork {
  struct ap_header header;
  __u32 child_pid;
  __u32 child_generation;
};

// The header names the new image.
struct ap_exec {
  struct ap_header header;
  struct ap_usage old_usage;
  __u32 old_generation;  // 0 if the process was not tracked.
  __u32 parent_pid;
  __u32 uid;
  __u32 command_line_length;
  char comm[AP_COMM_BYTES];
  char command_line[AP_COMMAND_LINE_BYTES];
};

struct ap_exit {
  struct ap_header header;
  struct ap_usage usage;
  __s32 wait_status;
  __u32 unused;
};

// ---- Maps

// How a probe was attached. A process can be under several at once, and heeds only its own.
enum ap_route {
  AP_VIA_SESSIONS = 1,
  AP_VIA_INHERIT = 2,
  AP_VIA_PERF = 4,
  AP_VIA_EVERYWHERE = 8,
};

enum ap_process_flags {
  AP_FOLLOW_CHILDREN = 1,
  AP_ADAPTIVE = 2,
  AP_UNTIL_EXEC = 4,  // An unfollowed child, tracked only while it uses its parent's heap.
  AP_MAY_WAIT = 128,  // Its programs start paused while the budget for new processes is spent.
};

// What the daemon decides for a process. Children inherit it.
struct ap_settings {
  __u32 flags;
  __u32 routes;
  __u64 interval;  // Unused with AP_ADAPTIVE.
};

// The state of the adaptive interval; see sampling.h.
struct ap_pace {
  __u64 interval;
  __u64 period_start;
  __u64 calls;
  __u64 small_bytes;
  __u64 samples;
  __u64 burst_used;
};

// One daemon can walk the frames of this many kinds of interpreter; see walker_slots.bpf.h.
enum { AP_WALKER_SLOTS = 15 };

// How to find the interpreted frames of a process. Children inherit it, and an exec clears it.
struct ap_interpreter {
  __u8 walker_slot;  // From 1; 0 if the process has no interpreter.
  __u8 allocator;
  __u16 resumptions;  // Of the process's probes. What they noted before the last may be out of date.
  __u32 generation;   // Only for AP_SET_INTERPRETER: the image that is meant.
  __u64 bias;         // Turns an address in the interpreter's file into one in the process.
  __u32 layout;       // The number of that file's entry in the runtime's table of layouts.
};

enum { AP_RECENT_PROBES = 16 };

// Where a timer interrupt would find a thread that is paying for being observed.
struct ap_costly_code {
  __u64 gate_start;
  __u64 gate_bytes;
  __u32 probes[AP_RECENT_PROBES];  // The low half of the addresses that trapped lately.
  __u32 last_return;               // The same for the latest probed return.
};

struct ap_process {
  struct ap_settings settings;
  __u32 generation;
  __u32 has_trapped_while_paused;
  __u64 paused[4];  // A bit for each allocator.
  struct ap_costly_code costly;
  struct ap_usage usage;
  struct ap_pace pace;
  struct ap_interpreter interpreter;
};

enum ap_role {
  AP_ROLE_RETURN = 32,   // A `ret` of a function that has AP_RETURNS_PROBED.
  AP_ROLE_HAND_OVER,     // Its tail call into another file.
  AP_ROLE_BACK_POOL,     // Gets memory for a pool, and hands none out.
  AP_ROLE_RELEASE_HEAP,  // Frees blocks without naming them.
  AP_ROLE_ALLOCATE = 1,
  AP_ROLE_RESIZE,
  AP_ROLE_FREE,
  AP_ROLE_REPORT_ALLOCATION,  // operands: address, size, weighted size
  AP_ROLE_REPORT_FREE,        // operands: address
};

enum ap_probe_flags {
  AP_LEAF = 1,  // Never reaches another probed function, so an unsampled call needs no return probe.
  AP_WHOLE_PAGES = 2,
  AP_SINGLE_STEPPED = 4,
  AP_RETURNS_PROBED = 8,    // It may throw, so its `ret` instructions are probed instead.
  AP_POOL = 16,             // What it allocates from other allocators is its backing, and is not counted.
  AP_LOG_ALIGNMENT = 32,    // The alignment is a logarithm, in the low six bits of its argument.
  AP_RETURNS_SIZE = 64,     // Resizes in place, and returns the size that the block has now.
  AP_RETURNS_STRING = 128,  // Whose length gives the size.
};

enum ap_operand_kind { AP_OPERAND_CONSTANT, AP_OPERAND_REGISTER, AP_OPERAND_MEMORY };

// Where a USDT probe keeps an argument.
struct ap_operand {
  __u8 kind;
  __u8 bytes;
  __u16 register_offset;  // In struct pt_regs.
  __s32 value;            // The constant, or the displacement.
};

enum { AP_PAGE_ALIGNED = 7 };

// Arguments are numbered from 1; 0 is none.
struct ap_probe {
  __u8 role;
  __u8 allocator;
  __u8 flags;
  __u8 route;
  __u8 size_argument;
  __u8 count_argument;
  __u8 address_argument;
  __u8 result_argument;     // Points to where the block is stored; the function then returns 0 for success.
  __u8 alignment_argument;  // Or AP_PAGE_ALIGNED.
  __u32 fixed_size;         // Of each block, if no argument gives it.
  // The allocator's file has code this far before and after the probe.
  __u32 code_before;
  __u32 code_after;
  struct ap_operand operands[3];
};

// One attachment may hold several probes but has one cookie, so the address within the page completes the
// key.
static inline __u64 ap_probe_key(__u64 cookie, __u64 address) { return cookie << 12 | (address & 0xfff); }

enum ap_loss {
  AP_LOST_ALLOCATION,
  AP_LOST_FREE,
  AP_LOST_LINEAGE,
  AP_LOST_THREAD_TABLE,
  AP_LOST_PROCESS_TABLE,
  AP_LOST_TRACKED_TABLE,
  AP_LOSS_KINDS,
};

// One value, which the daemon maps into its memory.
struct ap_globals {
  __u64 losses[AP_LOSS_KINDS];
  __u64 shortened_stacks;
  __u64 ring_bytes;
  __u32 pid_namespace;  // Inode number; 0 for the initial one.
  __u32 daemon_pid;
  __u32 daemon_asleep;
  __u32 last_generation;
  __u32 report_candidates;
  __u32 track_at_exec;
  __u64
      is_limiting_starts;  // Processes start faster than the budget allows. Their lineage then wakes nobody.
  struct ap_settings exec_settings;
  struct ap_settings new_settings;  // The argument of AP_TRACK and AP_CONFIGURE.
  struct ap_window new_window;      // The argument of AP_PAUSE and AP_RESUME.
  struct ap_costly_code new_gate;   // The argument of AP_SET_GATE.
  __u64 file_address;               // The answer to AP_IDENTIFY_FILE: where the kernel keeps its inode.
  __u64 file_inode;
  struct ap_interpreter new_interpreter;
};

// ---- Commands, run by the `control` program so that they cannot race with its neighbours' updates.

enum ap_command {
  AP_TRACK = 1,        // (pid): returns the generation, or a negative errno.
  AP_CONFIGURE,        // (pid)
  AP_PAUSE,            // (pid)
  AP_RESUME,           // (pid)
  AP_SET_GATE,         // (pid)
  AP_IDENTIFY_FILE,    // (an address at which the caller has mapped it)
  AP_SET_INTERPRETER,  // (pid)
};
