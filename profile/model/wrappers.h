// Tells the frames that allocate on a program's behalf, such as operator new and strdup, from the program's
// own. A site is the innermost frame that is no such wrapper. The wrappers of C, C++ and Rust are listed
// here; those of a runtime come from the traits that it put in the profile.
#pragma once

#include <string_view>

#include "base/runtime_traits.h"
#include "profile/model/profile.h"

namespace allocprof::profile {

// The traits that came with these symbols, or those of the first release if none did.
const RuntimeTraits& traits_of(const Symbols& symbols);

bool is_wrapper(const Function& function, const RuntimeTraits& traits);
// True for the C and C++ libraries, the loader and the allocators, all of whose code is a wrapper.
bool is_system_library(std::string_view path, const RuntimeTraits& traits);
// Takes the source file of an interpreted frame. False if it has none, or if it is part of the interpreter.
bool is_programs_source(std::string_view file, const RuntimeTraits& traits);

// Gives "ns::f<int>" for "void ns::f<int>(int) const".
std::string_view qualified_name(std::string_view signature);

}  // namespace allocprof::profile
