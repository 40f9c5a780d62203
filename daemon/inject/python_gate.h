// The daemon's side of the gate in Python's allocator tables; gate/python_state.h describes that part of the
// gate. It goes in and comes out in the same pauses as the rest, which placement.h arranges.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "base/result.h"
#include "daemon/inject/gate_file.h"
#include "daemon/inject/python_status.h"
#include "daemon/inject/target_survey.h"
#include "daemon/process/stopped_process.h"
#include "gate/python_state.h"

namespace allocprof::inject {

// The first Python that the process has loaded, if the gate knows its version. The process may be running.
gate::PythonPlaces find_python(TargetSurvey& target);

// For both, `target` must have been surveyed during the present stop, and must have a gate.
Result<PythonStatus> enter_python(TargetSurvey& target, const GateLayout& layout,
                                  const gate::PythonPlaces& places);
// Fails with EAGAIN, having changed nothing, if this is not a safe moment.
Result<> leave_python(TargetSurvey& target, const GateLayout& layout, const process::StoppedProcess& process);

// Whether the gate at `address` is still in the tables. The process is not stopped.
Result<PythonStatus> look_at_python(pid_t pid, const GateLayout& layout, uint64_t address);

// What makes the address of an object its key in the gate's table of live blocks.
constexpr uint64_t key_of_object(uint64_t address) { return address + gate::kObjectKey; }

}  // namespace allocprof::inject
