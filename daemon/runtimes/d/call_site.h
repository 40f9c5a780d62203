// Reads the code before a return address, to learn what it calls and with which constants. The collector is
// told no type for closures and associative arrays, but the call that asked for them shows it.
#pragma once

#include <array>

#include "daemon/runtimes/d/linked_file.h"

namespace allocprof::runtimes::d {

struct CallSite {
  ModuleAddress callee;       // If the call is direct.
  std::string callee_symbol;  // If it goes through the dynamic linker.
  std::array<ModuleAddress, 2>
      arguments;  // The first two, where they are addresses that the code plainly gives.
};

CallSite read_call_site(StaticMemory& memory, ModuleAddress return_address);

}  // namespace allocprof::runtimes::d
