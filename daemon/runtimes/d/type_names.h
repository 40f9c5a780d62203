// Spells a TypeInfo as a D programmer would write the type.
#pragma once

#include "daemon/runtimes/d/linked_file.h"

namespace allocprof::runtimes::d {

// Both are empty if no such type is there.
std::string type_name(StaticMemory& memory, Place type_info);
std::string associative_array_name(StaticMemory& memory, Place type_info);

// With "[]" added.
std::string array_of(const std::string& element);

}  // namespace allocprof::runtimes::d
