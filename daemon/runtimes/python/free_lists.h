// CPython keeps dead objects of some types on free lists, and makes new ones from them with no call to an
// allocator. Such a block stays with the line that first had it, unless the gate is the interpreter's
// reference tracer and so `sees_reuse`. The tracer came with 3.13, and is told only of objects.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "daemon/runtimes/python/build.h"

namespace allocprof::runtimes::python {

// Whether a block of `size` bytes that now holds this type may later serve another line unseen.
bool is_reused_unseen(const Build& build, std::string_view type, uint64_t size, bool sees_reuse);

// What a profile with such blocks says about them.
std::string unseen_reuse_note(const Build& build, bool sees_reuse);

}  // namespace allocprof::runtimes::python
