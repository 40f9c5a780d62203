// What this kernel and one process support, found by trying.
#pragma once

#include <cstdint>

#include "proto/control.pb.h"

namespace allocprof {

// A `pid` of 0 checks the kernel alone. Nothing is attached to the process.
wire::Diagnosis diagnose(uint32_t pid);

}  // namespace allocprof
