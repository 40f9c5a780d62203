// Tells the frames that allocate on a program's behalf, such as operator new and strdup, from the program's
// own, by their names and paths alone. The wrappers and libraries of C, C++ and Rust are listed here; those
// of a runtime come from the traits that it put in the profile. wrapper_evidence.h finds those that no list
// has.
#pragma once

#include <string_view>

#include "base/runtime_traits.h"
#include "profile/model/profile.h"

namespace allocprof::profile {

// The traits that came with these symbols, or those of the first release if none did.
const RuntimeTraits& traits_of(const Symbols& symbols);

bool is_wrapper(const Function& function, const RuntimeTraits& traits);
// True for the functions through which a language reaches an allocator that its user can replace.
bool is_allocator_entry(std::string_view function);
// A hint, which is never enough by itself.
bool sounds_like_allocator(std::string_view function);
// False for a function of a language with a collector, where the line that makes an object is its site.
bool uses_malloc(std::string_view function);
bool is_unnamed(std::string_view function);
// True for code that is compiled into a program but comes from elsewhere, such as a header-only library.
bool is_third_party(const Function& function);
// True for a file that the distribution installed, and for code that is in no file.
bool is_installed(std::string_view path);
// True for the C and C++ libraries, the loader and the allocators, all of whose code is a wrapper.
bool is_system_library(std::string_view path, const RuntimeTraits& traits);
// Takes the source file of an interpreted frame. False if it has none, or if it is part of the interpreter.
bool is_programs_source(std::string_view file, const RuntimeTraits& traits);

bool has_part(std::string_view text, const RuntimeTraits::List& parts);

// Gives "ns::f<int>" for "void ns::f<int>(int) const".
std::string_view qualified_name(std::string_view signature);

}  // namespace allocprof::profile
