// Shortens the names of functions. Those of C++, Rust and D can run to thousands of characters, nearly all of
// them template arguments, which say least about where the code is.
#pragma once

#include <string>
#include <string_view>

namespace allocprof::profile {

// Gives "std::map<>::find" for "std::map<int, char>::find", and "shop::Cart::drop" for Rust's
// "<shop::Cart as core::ops::Drop>::drop".
std::string without_template_arguments(std::string_view name);

}  // namespace allocprof::profile
