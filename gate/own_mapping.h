// How the recorder tells the memory that is mapped for the gate from the program's own.
#pragma once

#include <cstdint>

namespace allocprof::gate {

// The descriptor in each anonymous mmap that is made for the gate. Linux ignores it, and programs give -1 or
// 0.
inline constexpr int64_t kOwnMappingMark = -0x67617465;

}  // namespace allocprof::gate
