// Tells from DWARF whether a function is declared as malloc is. A wrapper that was inlined has no machine
// code of its own, so its type is the only evidence of what it does.
#pragma once

#include <elfutils/libdw.h>

namespace allocprof::binary {

// True if it takes a size_t, and returns a pointer to void or to char. It may be an inlined call.
bool has_allocator_type(Dwarf_Die function);

}  // namespace allocprof::binary
