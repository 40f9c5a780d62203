// Spells a TypeInfo as a D programmer would write the type. The runtime's own toString cannot be called from
// outside the process.
#pragma once

#include "daemon/runtimes/d/linked_file.h"

namespace allocprof::runtimes::d {

// Both are empty if no such type is there.
std::string type_name(StaticMemory& memory, ModuleAddress type_info);
std::string associative_array_name(StaticMemory& memory, ModuleAddress type_info);

// Gives the name of an array of this element type.
std::string array_of(const std::string& element);

}  // namespace allocprof::runtimes::d
