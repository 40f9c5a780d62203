#include "daemon/inspect/scan/cpp_classes.h"

#include "base/text.h"
#include "daemon/binary/demangle.h"
#include "daemon/inspect/walkers/block_table.h"

namespace allocprof::inspect {
namespace {

// Takes a mangled type. It is demangled as part of a symbol, which is all that the demangler accepts.
std::string demangle_type(std::string_view type) {
  constexpr std::string_view kPrefix = "typeinfo name for ";
  if (type.starts_with('*')) type.remove_prefix(1);  // GCC marks a class that is local to its file.
  const std::string name = binary::demangle("_ZTS" + std::string(type)).value_or("");
  return name.starts_with(kPrefix) ? name.substr(kPrefix.size()) : "";
}

// make_shared puts an object inside the library's own, whose name would bury it.
std::string unwrap_shared(const std::string& name) {
  for (const std::string_view wrapper :
       {"std::_Sp_counted_ptr_inplace<", "std::__1::__shared_ptr_emplace<"}) {
    if (!name.starts_with(wrapper)) continue;
    int depth = 0;
    for (size_t at = wrapper.size(); at < name.size(); at++) {
      depth += (name[at] == '<' || name[at] == '(') - (name[at] == '>' || name[at] == ')');
      if (depth == 0 && name[at] == ',')
        return name.substr(wrapper.size(), at - wrapper.size()) + " (make_shared)";
    }
  }
  return name;
}

}  // namespace

const std::string* CppClasses::class_of(uint64_t word) {
  const LoadedFile* file =
      word % kWordBytes == 0 && word < kAddressLimit ? constants_.file_at(word) : nullptr;
  if (file == nullptr) return nullptr;
  const auto [known, is_new] = classes_.try_emplace(word);
  if (is_new) {
    const std::string name = read_class(*file, word);
    if (!name.empty()) known->second = std::make_unique<std::string>(printable(name));
  }
  return known->second.get();
}

std::string CppClasses::read_class(const LoadedFile& file, uint64_t vtable) {
  constexpr size_t kLongestName = 1024;
  const uint64_t offset_to_top = constants_.word(vtable - 16), type_info = constants_.word(vtable - 8);
  const uint64_t function = constants_.word(vtable);
  const LoadedFile* code = constants_.file_at(function);
  if (offset_to_top != 0 || code == nullptr) return "";
  if (type_info == 0) {
    // The class was compiled with -fno-rtti, or this is a C struct that points to a table of functions.
    const binary::Symbol* table =
        code->code.contains(function) ? constants_.symbol_at(file, vtable) : nullptr;
    if (table != nullptr) return table->name.starts_with("_ZTV") ? demangle_type(table->name.substr(4)) : "";
    return code->code.contains(function) ? "class with the vtable " + Constants::offset_name(file, vtable)
                                         : "";
  }
  const uint64_t name = constants_.word(type_info + kWordBytes);
  if (constants_.file_at(type_info) == nullptr || constants_.file_at(constants_.word(type_info)) == nullptr ||
      constants_.file_at(name) == nullptr) {
    return "";
  }
  return unwrap_shared(demangle_type(constants_.text(name, kLongestName)));
}

}  // namespace allocprof::inspect
