// Finds where to probe a stripped libruby, by patterns in the machine code of Debian's build of 3.1. Each
// function fails with what it could not find; the frames are walked regardless.
#pragma once

#include "daemon/runtimes/collector.h"
#include "daemon/runtimes/interpreter/machine_code.h"

namespace allocprof::runtimes::ruby {

using Points = std::vector<CollectorPoint>;

// The exported functions that the object allocator is inlined into.
inline constexpr std::string_view kAllocators[] = {"rb_wb_protected_newobj_of",
                                                   "rb_ec_wb_protected_newobj_of",
                                                   "rb_wb_unprotected_newobj_of",
                                                   "rb_newobj",
                                                   "rb_newobj_of",
                                                   "rb_imemo_new",
                                                   "rb_data_object_wrap",
                                                   "rb_data_typed_object_wrap",
                                                   "rb_alloc_tmp_buffer_with_count"};

// Every place that hands out a slot.
Result<Points> find_slot_points(const interpreter::MachineCode& code);
// Where the collector is entered and left, begins a sweep, and moves an object.
Result<Points> find_collector_points(const interpreter::MachineCode& code);
// Where the transient heap is asked for a small body.
Result<Points> find_body_points(const interpreter::MachineCode& code);
// The functions that take memory from malloc for bodies that were counted there.
std::vector<binary::AddressRange> find_body_backing(const interpreter::MachineCode& code);
// Where a load begins, and where its file has been found.
Result<Points> find_load_points(const interpreter::MachineCode& code);

}  // namespace allocprof::runtimes::ruby
