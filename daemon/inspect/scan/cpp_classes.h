// Names the class of a C++ object from its vtable. The word before a vtable leads to the class's type_info,
// which has its mangled name, and stripping removes neither.
#pragma once

#include "daemon/inspect/scan/constants.h"

namespace allocprof::inspect {

class CppClasses {
 public:
  explicit CppClasses(Constants& constants) : constants_(constants) {}

  // Returns null unless the word points to the vtable of a whole object. The result lasts as long as this
  // does.
  const std::string* class_of(uint64_t word);

 private:
  std::string read_class(const LoadedFile& file, uint64_t vtable);

  Constants& constants_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<std::string>> classes_;
};

}  // namespace allocprof::inspect
