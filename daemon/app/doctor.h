// The checks behind `allocprof doctor`. They try each thing that profiling needs, on this kernel and on one
// process, so that a user learns what is missing and what to do about it.
#pragma once

#include <cstdint>

#include "proto/control.pb.h"

namespace allocprof {

// A `pid` of 0 checks the kernel alone. Nothing is attached to the process.
wire::Diagnosis diagnose(uint32_t pid);

}  // namespace allocprof
