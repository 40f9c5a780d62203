#include "daemon/runtimes/python/probe_points.h"

#include <algorithm>
#include <set>

#include "daemon/runtimes/interpreter/machine_code.h"

namespace allocprof::runtimes::python {
namespace {

using interpreter::MachineCode;
using interpreter::MachineInstruction;
using Points = std::vector<CollectorPoint>;

// A return probe would break greenlets, which switch stacks, so the `ret` instructions are probed.
Points returns_of(const MachineCode& code, binary::AddressRange function, ap_python_role role) {
  Points points;
  for (const binary::AddressRange& part : code.parts_of(function)) {
    for (const MachineInstruction& instruction : code.disassemble(part)) {
      if (instruction.name == "ret") points.push_back({instruction.address, role});
    }
  }
  return points;
}

Points entry_of(const MachineCode& code, uint64_t address, ap_python_role role, unsigned arguments) {
  const binary::AddressRange function = code.function_at(address);
  if (address == 0 || function.start != address) return {};
  const auto point =
      entry_point(code.file(), {.address = address, .size = function.end - address}, role, arguments);
  return point ? Points{*point} : Points{};
}

Points both_or_none(Points first, const Points& second) {
  if (first.empty() || second.empty()) return {};
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Every inlined copy of the allocator calls allocate_from_new_pool. Only that stores the size of a pool, less
// a block, in pool_header.maxnextoffset.
Points find_new_pool(const MachineCode& code, const Build& build) {
  constexpr uint64_t kMaxNextOffset = 44, kNearBytes = 96;
  std::set<uint64_t> functions;
  for (const MachineInstruction& load : code.loads_of(build.layout.pool_bytes)) {
    const auto stores_it = [&](const MachineInstruction& store) {
      return store.name == "mov" && store.first.is_field(kMaxNextOffset, 4) && store.second.is_register() &&
             store.second.base == load.first.base;
    };
    const auto subtracts = [&](const MachineInstruction& step) {
      return step.name == "sub" && step.first.is_register() && step.first.base == load.first.base;
    };
    const auto following = code.disassemble({load.address, load.address + kNearBytes});
    if (std::any_of(std::ranges::find_if(following, subtracts), following.end(), stores_it))
      functions.insert(code.function_holding(load.address).start);
  }
  // If it was inlined too, its callers' returns would trap for every object.
  if (functions.size() != 1) return {};
  return returns_of(code, code.function_at(*functions.begin()), AP_PYTHON_NEW_POOL);
}

// The allocator of arenas is a context and two functions, of which the second frees. From 3.12 it lies in
// _PyRuntime, and may be found from a register that points there.
Points find_free_arena(const MachineCode& code) {
  uint64_t last_field = 0;
  for (const MachineInstruction& instruction : code.disassemble("PyObject_GetArenaAllocator")) {
    const interpreter::Operand& from = instruction.second;
    if (instruction.name != "mov" || from.kind != interpreter::Operand::Kind::kMemory) continue;
    const uint64_t field = from.value + (from.is_relative ? 0 : code.symbol("_PyRuntime").address);
    if (code.file().code_range().contains(code.pointer_at(field))) last_field = std::max(last_field, field);
  }
  return entry_of(code, code.pointer_at(last_field), AP_PYTHON_FREE_ARENA, 3);
}

// The function that runs a collection is the one that reports an exception in it.
Points find_collections(const MachineCode& code, const Build& build) {
  const binary::AddressRange part = code.function_using(
      build.minor >= 13 ? "Exception ignored in garbage collection" : "in garbage collection");
  const binary::AddressRange function = code.function_holding(part.start);
  return both_or_none(entry_of(code, function.start, AP_PYTHON_START_COLLECTION, 2),
                      returns_of(code, function, AP_PYTHON_END_COLLECTION));
}

}  // namespace

ProbePoints find_probe_points(const binary::ElfFile& file, const Build& build) {
  const MachineCode code(
      file, {"_PyRuntime", "PyCode_Type", "PyObject_GetArenaAllocator", "_PyEval_EvalFrameDefault"});
  const uint64_t destructor = code.symbol("PyCode_Type").address + build.layout.at.PyTypeObject.tp_dealloc;
  ProbePoints points{.collections = find_collections(code, build),
                     .freed_code = entry_of(code, code.pointer_at(destructor), AP_PYTHON_FREE_CODE, 1)};
  // A free-threaded build has pymalloc's code, and never runs it.
  if (!build.is_free_threaded) points.pools = both_or_none(find_new_pool(code, build), find_free_arena(code));
  if (build.minor == 9) points.loop = code.parts_of(code.symbol("_PyEval_EvalFrameDefault").range());
  return points;
}

}  // namespace allocprof::runtimes::python
