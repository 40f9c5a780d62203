// Writes a program's man page and shell completions. The build runs these through the hidden option
// `--generate`, as packaging/manual/CMakeLists.txt shows.
#pragma once

#include <string>
#include <string_view>

#include "cli/flags/description.h"

namespace allocprof::flags {

// `page` is roff, in which @VERSION@, @OPTIONS@, @COMMANDS@ and @EXAMPLES@ are filled in.
std::string man_page(const Command& program, const std::string& version, std::string_view page);

// This one needs the helper functions of the bash-completion package.
std::string bash_completion(const Command& program);
std::string zsh_completion(const Command& program);
std::string fish_completion(const Command& program);

}  // namespace allocprof::flags
