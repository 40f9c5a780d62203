// Finds addresses of allocator functions that a program copied before the gate went in. Calls through them go
// around the gate, and the profile must say so. Each is described as in "free in libx.so".
#pragma once

#include <set>
#include <span>
#include <string>

#include "daemon/inject/target_survey.h"
#include "daemon/process/stopped_process.h"

namespace allocprof::inject {

// A loop may keep one in a register that survives calls.
std::set<std::string> find_pointers_in_registers(const process::StoppedProcess& process,
                                                 const TargetSurvey& target);
// Ask only once the slots have been redirected. The process may be running.
std::set<std::string> find_pointers_in_globals(const TargetSurvey& target);
// In the frames above these stack pointers. The process may be running.
std::set<std::string> find_pointers_on_stacks(const TargetSurvey& target, std::span<const uint64_t> stacks);
// This takes up to 30 ms, and the process may be running.
std::set<std::string> find_pointers_on_heap(const TargetSurvey& target, const gate::Range& python_code);

}  // namespace allocprof::inject
