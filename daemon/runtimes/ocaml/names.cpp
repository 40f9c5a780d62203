#include "daemon/runtimes/ocaml/names.h"

#include <array>

namespace allocprof::runtimes::ocaml {
namespace {

constexpr size_t kLongestName = 512;

bool is_capital(char letter) { return letter >= 'A' && letter <= 'Z'; }

}  // namespace

std::string source_name(std::string_view name) {
  std::string result(name.substr(0, kLongestName));
  for (size_t at = result.find("__"); at != std::string::npos; at = result.find("__", at + 1)) {
    if (at + 2 < result.size() && is_capital(result[at + 2])) result.replace(at, 2, ".");
  }
  return result;
}

std::string name_of_symbol(std::string_view symbol) {
  constexpr std::string_view kPrefix = "caml";
  if (!symbol.starts_with(kPrefix) || symbol.size() == kPrefix.size() || !is_capital(symbol[kPrefix.size()]))
    return std::string(symbol.substr(0, kLongestName));
  symbol.remove_prefix(kPrefix.size());
  const size_t stamp = symbol.find_last_not_of("0123456789");
  if (stamp + 1 < symbol.size() && symbol[stamp] == '_') symbol = symbol.substr(0, stamp);
  std::string name = source_name(symbol);
  const size_t function = name.find("__");
  if (function == std::string::npos) return name;
  // A module's top level goes by the module's name, as it does in debug information.
  const std::string_view rest = std::string_view(name).substr(function + 2);
  if (rest == "entry" || rest == "code_begin") return name.substr(0, function);
  return name.replace(function, 2, ".");
}

std::string_view kind_of_block(uint8_t tag) {
  constexpr uint8_t kFirstSpecialTag = 246;
  constexpr std::array<std::string_view, 10> kSpecial = {
      "lazy", "closure", "object", "closure", "lazy", "abstract", "string", "float", "float array", "custom"};
  // Tuples, records and arrays are indistinguishable from a type's first constructor.
  return tag >= kFirstSpecialTag ? kSpecial[tag - kFirstSpecialTag] : "constructor";
}

}  // namespace allocprof::runtimes::ocaml
