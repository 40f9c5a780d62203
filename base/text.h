// Small helpers for text. Names and command lines come from targets, which can put anything in them, so all
// such text goes through printable() before it reaches a terminal or a log.
#pragma once

#include <string>
#include <string_view>

namespace allocprof {

// Escapes invalid UTF-8 and control bytes as \xNN, and C1, line-separator and bidi characters as \uNNNN.
// Applying it twice changes nothing.
std::string printable(std::string_view text);

// Changes only ASCII letters, so the result does not depend on the locale.
std::string lowercase(std::string_view text);
// Returns what follows the last slash.
std::string_view base_name(std::string_view path);

// Removes the first character of a non-empty `text` and returns it; an invalid byte gives kInvalidCharacter.
constexpr char32_t kInvalidCharacter = 0xffffffff;
char32_t take_character(std::string_view& text);

}  // namespace allocprof
