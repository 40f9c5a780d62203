#include "base/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

namespace allocprof {
namespace {

// C1 controls, line separators and bidirectional marks can move or hide the text around them.
bool disturbs_layout(char32_t c) {
  return (c >= 0x80 && c <= 0x9f) || c == 0x61c || c == 0x200e || c == 0x200f ||
         (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
}

}  // namespace

char32_t take_character(std::string_view& text) {
  const std::string_view rest = text;
  const auto lead = static_cast<unsigned char>(rest[0]);
  text.remove_prefix(1);
  const size_t length = std::countl_one(lead);
  if (length == 0) return lead;
  if (length == 1 || length > 4 || length > rest.size()) return kInvalidCharacter;
  char32_t c = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((rest[i] & 0xc0) != 0x80) return kInvalidCharacter;
    c = c << 6 | (rest[i] & 0x3f);
  }
  // A character that would fit in fewer bytes is an overlong encoding, which is invalid.
  constexpr std::array<char32_t, 5> kSmallest{0, 0, 0x80, 0x800, 0x10000};
  if (c < kSmallest[length] || c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff)) return kInvalidCharacter;
  text.remove_prefix(length - 1);
  return c;
}

std::string printable(std::string_view text) {
  if (std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; })) return std::string(text);
  std::string safe;
  while (!text.empty()) {
    const std::string_view before = text;
    const char32_t c = take_character(text);
    if (c == kInvalidCharacter || c < ' ' || c == 0x7f) {
      safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(before[0]));
    } else if (disturbs_layout(c)) {
      safe += fmt::format("\\u{:04x}", static_cast<uint32_t>(c));
    } else {
      safe += before.substr(0, before.size() - text.size());
    }
  }
  return safe;
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return lower;
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

}  // namespace allocprof
