// Adds an interpreter's frames to an allocation that another allocator made.
#pragma once

#include "bpf/runtimes/python/python_frames.bpf.h"
#include "bpf/runtimes/ruby/ruby_frames.bpf.h"

// Call just before the allocation's own record is written.
__noinline int emit_script_stack(__u64 sp, __u64 address, __u32 allocator) {
  struct caller caller = {};
  if (!find_caller(&caller) || !caller.process->interpreter.kind) return 0;
  struct script_walk* walk = begin_walk(&caller, sp);
  if (!walk) return 0;
  if (walk->interpreter.kind == AP_RUBY) {
    walk_ruby_frames(walk, AP_RUBY_MALLOC);
  } else {
    walk_python_frames(walk);
  }
  walk->record.head.block = (struct ap_block){.address = address};
  if (walk->count && !send_script_stack(&caller, walk, allocator, AP_STACK_FOLLOWS))
    __sync_fetch_and_add(&caller.globals->shortened_stacks, 1);
  return 0;
}
