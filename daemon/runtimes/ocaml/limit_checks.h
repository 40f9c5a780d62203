// Finds the small allocations in machine code. Each ends in a comparison with the minor heap's limit and a
// `jb` to the collector. Anything that looks otherwise is an error: a missed check would be a wrong total.
#pragma once

#include <optional>
#include <vector>

#include "daemon/binary/instruction.h"
#include "daemon/runtimes/collector.h"
#include "daemon/runtimes/ocaml/descriptor_table.h"

namespace allocprof::runtimes::ocaml {

struct Code {
  uint64_t start = 0;
  std::vector<uint8_t> bytes;
};

struct InterpreterRegisters {
  uint32_t pc = 0;
  uint32_t sp = 0;
  bool operator==(const InterpreterRegisters&) const = default;
};

struct RuntimeChecks {
  std::vector<CollectorPoint> points;
  std::optional<InterpreterRegisters> registers;
};

struct RuntimeFunctions {
  uint64_t small_dispatch = 0;
  uint64_t allocate_large = 0;
  binary::AddressRange interpreter;  // Empty in a native program.
  binary::AddressRange slow_path;    // Calls the collector for native code. Empty in the interpreter.
};

// In the runtime's C code, the interpreter included.
Result<RuntimeChecks> find_runtime_checks(const Code& code, const RuntimeFunctions& functions);

// In compiled OCaml code, and in the `stubs` that it calls where size matters more than speed.
Result<std::vector<CollectorPoint>> find_native_checks(const Code& code, const DescriptorTable& table,
                                                       binary::AddressRange call_gc,
                                                       binary::AddressRange stubs);

// The tags of the blocks that are allocated at a descriptor, by block number, from the code that writes
// their headers. Empty if that is not recognised.
std::vector<uint8_t> find_tags(const Code& code, const DescriptorTable& table, uint64_t return_address);

}  // namespace allocprof::runtimes::ocaml
