// Explains a word that a command line has no place for, and names the one that was probably meant. CLI11's
// own message lists every such word, last first, and suggests nothing.
#pragma once

#include <string>

#include "cli/flags/description.h"

namespace allocprof::flags {

// `word` was given to `command`, which is the program itself if it came before any command.
std::string explain_unknown_word(const std::string& word, const Command& command);

}  // namespace allocprof::flags
