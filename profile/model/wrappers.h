// The frames that allocate on a program's behalf, and so are never its sites.
#pragma once

#include <string_view>

#include "profile/model/profile.h"

namespace allocprof::profile {

bool is_wrapper(const Function& function);
// The C and C++ libraries, the loader and the allocators: all of their code is a wrapper.
bool is_system_library(std::string_view path);

// For the file of a frame that is in no module. False for the parts of an interpreter that are written in its
// own language.
bool is_script_file(std::string_view file);

// "ns::f<int>" from "void ns::f<int>(int) const".
std::string_view qualified_name(std::string_view signature);

}  // namespace allocprof::profile
