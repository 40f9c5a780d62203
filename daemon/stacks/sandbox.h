// Confines the symbol worker. It runs libdw and the demanglers on files that any user can craft, so a bug in
// those must not give that user the daemon's privileges.
#pragma once

#include "base/result.h"

namespace allocprof::stacks {

// This cannot be undone. The process becomes `nobody` if it may, has limited memory, and can only compute and
// use the descriptors that it is given. It must have one thread.
Result<> enter_sandbox();

}  // namespace allocprof::stacks
