#include "daemon/binary/demangle.h"

#include <cstdlib>
#include <memory>

#define HAVE_DECL_BASENAME 1  // Or libiberty declares its own, which clashes with libc's.
#include <libiberty/demangle.h>

namespace allocprof::binary {
namespace {

std::string_view without_clone_suffix(std::string_view symbol) {
  for (size_t dot = symbol.find('.', 1); dot != std::string_view::npos; dot = symbol.find('.', dot + 1)) {
    const std::string_view word = symbol.substr(dot + 1, symbol.find('.', dot + 1) - dot - 1);
    for (const std::string_view suffix :
         {"cold", "part", "isra", "constprop", "lto_priv", "localalias", "llvm", "__uniq", "specialized"}) {
      if (word == suffix) return symbol.substr(0, dot);
    }
  }
  return symbol;
}

}  // namespace

std::optional<std::string> demangle(std::string_view symbol) {
  const std::string mangled(without_clone_suffix(symbol));
  // Rust comes first, because its older names are valid C++ names too.
  char* text = rust_demangle(mangled.c_str(), DMGL_NO_OPTS);
  if (!text) text = cplus_demangle_v3(mangled.c_str(), DMGL_ANSI);
  if (!text) text = dlang_demangle(mangled.c_str(), DMGL_NO_OPTS);
  const std::unique_ptr<char, decltype(&std::free)> owned(text, &std::free);
  return owned ? std::optional<std::string>(owned.get()) : std::nullopt;
}

std::string display_name(std::string_view symbol) {
  return demangle(symbol).value_or(std::string(without_clone_suffix(symbol)));
}

}  // namespace allocprof::binary
