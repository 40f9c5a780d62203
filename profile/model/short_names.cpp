#include "profile/model/short_names.h"

#include <algorithm>
#include <array>

namespace allocprof::profile {
namespace {

// The length of "operator<<" or its like at the start of `text`, whose brackets open and close nothing.
size_t operator_length(std::string_view text) {
  constexpr std::string_view kWord = "operator";
  constexpr std::array<std::string_view, 11> kSigns{"<=>", "<<=", ">>=", "->*", "<<", ">>",
                                                    "<=",  ">=",  "->",  "<",   ">"};
  if (!text.starts_with(kWord)) return 0;
  for (const std::string_view sign : kSigns) {
    if (text.substr(kWord.size()).starts_with(sign)) return kWord.size() + sign.size();
  }
  return 0;
}

// Returns the position of the bracket that closes the one at `start`, or the size of a name that was cut
// short.
size_t closing_bracket(std::string_view name, size_t start) {
  const char open = name[start], close = open == '<' ? '>' : ')';
  int depth = 0;
  for (size_t at = start; at < name.size(); ++at) {
    if (const size_t length = operator_length(name.substr(at))) {
      at += length - 1;
    } else if (name[at] == open) {
      ++depth;
    } else if (name[at] == close && !(close == '>' && name[at - 1] == '-') && --depth == 0) {
      return at;
    }
  }
  return name.size();
}

std::string with_empty_brackets(std::string_view name) {
  std::string plain;
  for (size_t at = 0; at < name.size(); ++at) {
    if (const size_t length = operator_length(name.substr(at))) {
      plain += name.substr(at, length);
      at += length - 1;
      continue;
    }
    plain += name[at];
    // An interpreter's "<module>" and "f.<locals>.g" are no templates, and D writes "f!(int)".
    const bool is_template =
        at > 0 && (name[at] == '<' ? name[at - 1] != '.' && name[at - 1] != ' ' && name[at - 1] != '('
                                   : name[at] == '(' && name[at - 1] == '!');
    // The demangler puts a blank between "operator<<" and its arguments.
    if (!is_template && !(name[at] == '<' && plain.ends_with("< <"))) continue;
    plain += name[at] == '<' ? '>' : ')';
    at = closing_bracket(name, at);
  }
  return plain;
}

}  // namespace

std::string without_template_arguments(std::string_view name) {
  const size_t end = name.starts_with('<') ? closing_bracket(name, 0) : name.size();
  if (end == name.size() || !name.substr(end).starts_with(">::")) return with_empty_brackets(name);
  const std::string type = with_empty_brackets(name.substr(1, end - 1));
  return type.substr(0, type.find(" as ")) + with_empty_brackets(name.substr(end + 1));
}

}  // namespace allocprof::profile
