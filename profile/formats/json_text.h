// Writes JSON as text, for speedscope files and the HTML page. nlohmann::json would first build a document
// many times their size, and would leave a `</script>` in a function's name as it is.
#pragma once

#include <cmath>
#include <string>
#include <string_view>

#include "base/text.h"

namespace allocprof::profile {

// Quoted, printable, and safe inside an HTML script element.
inline std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char byte : printable(text)) {
    if (byte == '"' || byte == '\\') quoted += '\\';
    quoted += byte == '<' ? std::string_view("\\u003c") : std::string_view(&byte, 1);
  }
  return quoted + '"';
}

// JSON has no infinity, which a damaged file could hold.
inline std::string json_number(double number) { return std::to_string(std::isfinite(number) ? number : 0); }

// `write` gives the JSON of one item.
template <class Items, class Write>
std::string json_list(const Items& items, Write write) {
  std::string list = "[";
  for (const auto& item : items) list.append(list.size() > 1 ? "," : "").append(write(item));
  return list + ']';
}

}  // namespace allocprof::profile
