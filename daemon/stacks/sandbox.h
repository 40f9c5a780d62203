#pragma once

#include "base/result.h"

namespace allocprof::stacks {

// For good: this process becomes `nobody` if it may, has limited memory, and can do nothing but compute
// and use the descriptors that it is given. It must have one thread.
Result<> enter_sandbox();

}  // namespace allocprof::stacks
