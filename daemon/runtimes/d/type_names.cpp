#include "daemon/runtimes/d/type_names.h"

#include <fmt/core.h>

#include "daemon/binary/demangle.h"

namespace allocprof::runtimes::d {
namespace {

// The fields of an object begin after its vtable and monitor.
constexpr uint64_t kFirstField = 16, kSecondField = 24, kClassName = 32;

// Gives what follows "TypeInfo_" in the name of its own class: "Struct", or for a built-in type its mangled
// name.
std::string kind_of(StaticMemory& memory, ModuleAddress type_info) {
  constexpr std::string_view kStem = "TypeInfo_";
  const std::string name = memory.string_at(memory.pointer_at(memory.pointer_at(type_info)) + kClassName);
  const size_t at = name.rfind(kStem);
  return at == std::string::npos ? "" : name.substr(at + kStem.size());
}

// The demangler takes only whole symbols, so the type is made the argument of a template.
std::string demangle_type(const std::string& mangled) {
  const std::string text = binary::demangle(fmt::format("_D__T1tT{}Z1vi", mangled)).value_or("");
  constexpr std::string_view kBefore = "t!(", kAfter = ").v";
  if (!text.starts_with(kBefore) || !text.ends_with(kAfter)) return {};
  return text.substr(kBefore.size(), text.size() - kBefore.size() - kAfter.size());
}

// The compiler calls an instance of a template "app.Pair!(int).Pair".
std::string without_echo(std::string name) {
  const size_t dot = name.rfind('.'), bang = name.find('!');
  if (dot != std::string::npos && bang < dot && name.substr(0, bang).ends_with(name.substr(dot)))
    name.resize(dot);
  return name;
}

// The demangler writes "void(int) pure delegate" for "void delegate(int) pure".
std::string with_keyword_first(const std::string& name) {
  const size_t keyword = name.rfind(' ');
  int depth = 0;
  for (size_t at = name.rfind(')'); at < keyword && keyword != std::string::npos; at--) {
    depth += name[at] == ')' ? 1 : name[at] == '(' ? -1 : 0;
    if (depth == 0) return name.substr(0, at) + name.substr(keyword) + name.substr(at, keyword - at);
  }
  return name;
}

std::string with_string_aliases(std::string name) {
  for (const std::string prefix : {"", "w", "d"}) {
    const std::string spelled = "immutable(" + prefix + "char)[]";
    for (size_t at = 0; (at = name.find(spelled)) != std::string::npos;)
      name.replace(at, spelled.size(), prefix + "string");
  }
  return name;
}

// `budget` ends the loops that a damaged file may have.
std::string spell(StaticMemory& memory, ModuleAddress type_info, int& budget) {
  if (--budget < 0) return {};
  const std::string kind = kind_of(memory, type_info);
  const auto wrap = [&](const std::string& before, const std::string& after) {
    const std::string inner = spell(memory, memory.pointer_at(type_info + kFirstField), budget);
    return inner.empty() ? inner : before + inner + after;
  };
  if (kind == "Class") return without_echo(memory.string_at(type_info + kClassName));
  if (kind == "Struct") return without_echo(demangle_type(memory.string_at(type_info + kFirstField)));
  if (kind == "Enum") return memory.string_at(type_info + kSecondField);
  if (kind == "Interface") return wrap("", "");
  if (kind == "Pointer")
    return wrap("", kind_of(memory, memory.pointer_at(type_info + kFirstField)) == "Function" ? "" : "*");
  if (kind == "Array") return wrap("", "[]");
  if (kind == "StaticArray") return wrap("", fmt::format("[{}]", memory.number_at(type_info + kSecondField)));
  if (kind == "Const") return wrap("const(", ")");
  if (kind == "Invariant") return wrap("immutable(", ")");
  if (kind == "Shared") return wrap("shared(", ")");
  if (kind == "Inout") return wrap("inout(", ")");
  if (kind == "Vector") return wrap("__vector(", ")");
  if (kind == "Delegate" || kind == "Function")
    return with_keyword_first(demangle_type(memory.string_at(type_info + kSecondField)));
  if (kind == "AssociativeArray") {
    const std::string key = spell(memory, memory.pointer_at(type_info + kSecondField), budget);
    return key.empty() ? key : wrap("", "[" + key + "]");
  }
  return kind.empty() ? kind : demangle_type(kind);
}

}  // namespace

std::string type_name(StaticMemory& memory, ModuleAddress type_info) {
  int budget = 32;
  return with_string_aliases(spell(memory, type_info, budget));
}

std::string associative_array_name(StaticMemory& memory, ModuleAddress type_info) {
  return kind_of(memory, type_info) == "AssociativeArray" ? type_name(memory, type_info) : "";
}

std::string array_of(const std::string& element) { return with_string_aliases(element + "[]"); }

}  // namespace allocprof::runtimes::d
