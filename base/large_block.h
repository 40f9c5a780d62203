// The size above which the daemon's own malloc gives a block its own mapping. Such a block goes back to the
// kernel as soon as it is freed, so code that builds large temporary buffers sizes them by this.
#pragma once

namespace allocprof {

constexpr int kLargeBlockBytes = 4 << 20;

}  // namespace allocprof
