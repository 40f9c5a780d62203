#pragma once

namespace allocprof {

// The daemon has malloc map blocks of this size on their own, so they go back to the kernel when freed.
constexpr int kLargeBlockBytes = 4 << 20;

}  // namespace allocprof
