// The program and the libraries that another process's dynamic linker has loaded, read from its memory. That
// needs none of their files, which may have been replaced or lie in a container.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "daemon/process/remote_memory.h"
#include "gate/loaded_object.h"

namespace allocprof::inject {

using process::RemoteMemory;
using RemoteObject = gate::LoadedObject<RemoteMemory>;

struct NamedObject {
  std::string name;  // The file's last component, printable; "the program" for the first.
  RemoteObject object;
};

// In the dynamic linker's order. Fails with EAGAIN if the process is too young to have a list.
Result<std::vector<NamedObject>> list_objects(RemoteMemory& memory);

// The unused bytes between the end of an object's code and the end of that page, aligned to words.
gate::Range spare_code(const RemoteObject& object);

}  // namespace allocprof::inject
