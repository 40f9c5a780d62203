// CPython: recognises the interpreter, checks it against the layout of its version, and finds where to probe
// it.
#include <fmt/format.h>

#include <algorithm>

#include "bpf/python.skel.h"
#include "daemon/runtimes/interpreter/machine_code.h"
#include "daemon/runtimes/python/decoder.h"
#include "daemon/runtimes/python/versions.h"
#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {
namespace python {
namespace {

using interpreter::MachineCode;
using interpreter::MachineInstruction;
using Points = std::vector<CollectorPoint>;

constexpr std::string_view kVariables[] = {"_PyRuntime", "PyCode_Type"};

std::vector<std::string_view> wanted_symbols() {
  return {"Py_Version",
          "_PyRuntime",
          "PyCode_Type",
          "_PyThreadState_UncheckedGet",
          "PyInterpreterState_Main",
          "PyFrame_GetLasti",
          "PyCode_Addr2Line",
          "PyObject_Malloc",
          "PyObject_GetArenaAllocator"};
}

// A build's options can move fields, so a few small accessors must agree with the version's row.
Result<> check_offsets(const MachineCode& code, const ap_python_offsets& at) {
  // The compiler may have folded a field's offset into the address of _PyRuntime.
  const auto in_runtime = [&](std::string_view function, uint64_t offset) {
    const uint64_t address = code.symbol("_PyRuntime").address + offset;
    return interpreter::LayoutCheck{function, {code.uses(function, {address}) ? address : offset}};
  };
  return code.check(
      {in_runtime("_PyThreadState_UncheckedGet", at.PyRuntimeState.gilstate_tstate_current),
       in_runtime("PyInterpreterState_Main", at.PyRuntimeState.interpreters_main),
       {"PyFrame_GetLasti",
        {at.PyInterpreterFrame.f_code, at.PyInterpreterFrame.prev_instr, at.PyCodeObject.co_code_adaptive}},
       {"PyCode_Addr2Line", {at.PyCodeObject.co_firstlineno, at.PyCodeObject.co_linetable}}});
}

// Every inlined copy of the allocator calls one function for a new pool, which knows the size of a pool.
Points find_new_pool(const MachineCode& code) {
  const auto sizes_pool = [](const MachineInstruction& instruction) {
    return instruction.name == "mov" && instruction.second.is_immediate(AP_PYTHON_POOL_BYTES);
  };
  for (const MachineInstruction& call : code.disassemble("PyObject_Malloc")) {
    if (call.name != "call" || call.target() == 0) continue;
    const binary::AddressRange function = code.function_at(call.target());
    if (function.start != call.target() || std::ranges::none_of(code.disassemble(function), sizes_pool))
      continue;
    return exit_points(code.file(), {.address = function.start, .size = function.end - function.start},
                       AP_PYTHON_NEW_POOL)
        .value_or(Points{});
  }
  return {};
}

// The allocator of arenas is a context and two functions, of which the second frees.
Points find_free_arena(const MachineCode& code) {
  uint64_t last_field = 0;
  for (const MachineInstruction& instruction : code.disassemble("PyObject_GetArenaAllocator")) {
    if (instruction.second.is_relative) last_field = std::max(last_field, instruction.second.value);
  }
  const uint64_t function = code.word_at(last_field);
  if (function == 0 || code.function_at(function).start != function) return {};
  return {{function, AP_PYTHON_FREE_ARENA}};
}

// Returns the address of code_dealloc, or 0 if it cannot be probed.
uint64_t add_code_destructor(const MachineCode& code, const ap_python_offsets& at, Points& points) {
  const uint64_t address = code.word_at(code.symbol("PyCode_Type").address + at.PyTypeObject.tp_dealloc);
  const binary::AddressRange function = code.function_at(address);
  if (address == 0 || function.start != address) return 0;
  const auto point =
      entry_point(code.file(), {.address = address, .size = function.end - address}, AP_PYTHON_FREE_CODE, 1);
  if (!point) return 0;
  points.push_back(*point);
  return address;
}

// A marker is reached only while its semaphore is raised, but the jump that tests the semaphore always is.
Points find_pause_bounds(const MachineCode& code) {
  Points points;
  for (const binary::UsdtProbe& marker : code.file().usdt_probes()) {
    if (marker.name != "gc__start" && marker.name != "gc__done") continue;
    for (const uint64_t jump : code.references({0x0f, 0x85}, marker.address)) {
      points.push_back({jump,
                        marker.name == "gc__start" ? AP_PYTHON_START_COLLECTION : AP_PYTHON_END_COLLECTION,
                        false, true});
    }
  }
  return points.size() == 2 && points[0].role != points[1].role ? points : Points{};
}

// The frames need only the layout. Each kind of probe that is not found costs what it would have seen, and no
// more.
Result<Collector> examine(const MachineCode& code, uint64_t hex_version, std::vector<std::string>& gaps) {
  const auto* version = std::ranges::find_if(kVersions, [&](const Version& one) {
    return one.major == (hex_version >> 24 & 255) && one.minor == (hex_version >> 16 & 255);
  });
  if (version == std::end(kVersions)) {
    std::vector<std::string> known;
    for (const Version& one : kVersions) known.push_back(fmt::format("{}.{}", one.major, one.minor));
    return fail(fmt::format("only {} is supported", fmt::join(known, " or ")));
  }
  const ap_python_offsets& at = version->offsets;
  if (auto sound = code.require(kVariables).and_then([&] { return check_offsets(code, at); }); !sound)
    return fail(sound.error());
  Collector collector{.name = "python",
                      .object = embedded_object(python_bpf__elf_bytes),
                      .points = find_pause_bounds(code),
                      .make_decoder = make_decoder};
  const std::string& path = code.file().path();
  if (collector.points.empty())
    gaps.push_back(fmt::format("The pauses of the Python in {} are not seen.", path));
  const ap_python_layout layout{.PyRuntime = code.symbol("_PyRuntime").address,
                                .PyCode_Type = code.symbol("PyCode_Type").address,
                                .code_dealloc = add_code_destructor(code, at, collector.points),
                                .at = at};
  collector.layout = layout_bytes(layout);

  const Points pools = find_new_pool(code), arenas = find_free_arena(code);
  if (pools.empty() || arenas.empty()) {
    gaps.push_back(
        fmt::format("The small objects of the Python in {} are seen only with PYTHONMALLOC=malloc.", path));
    return collector;
  }
  collector.points.insert(collector.points.end(), pools.begin(), pools.end());
  collector.points.insert(collector.points.end(), arenas.begin(), arenas.end());
  return collector;
}

}  // namespace
}  // namespace python

namespace {

void recognise_python(const binary::ElfFile& file, Findings& findings) {
  if (file.find_symbols({"Py_GetVersion", "PyObject_Malloc"}).size() != 2) return;
  const interpreter::MachineCode code(file, python::wanted_symbols());
  // The symbol came with 3.11.
  const binary::Symbol symbol = code.symbol("Py_Version");
  const uint64_t number = symbol.name.empty() ? 0 : code.word_at(symbol.address);
  const std::string version =
      number == 0 ? "older than 3.11"
                  : fmt::format("{}.{}.{}", number >> 24 & 255, number >> 16 & 255, number >> 8 & 255);
  auto collector = python::examine(code, number, findings.gaps);
  if (collector) return findings.collectors.push_back(std::move(*collector));
  findings.gaps.push_back(
      fmt::format("Python {} in {} is profiled with native frames alone, and without its small objects: {}.",
                  version, file.path(), collector.error().message));
}

}  // namespace

Runtime python_runtime() {
  return {.recognise = recognise_python,
          .traits = {.wrapper_prefixes = {"PyMem_", "_PyMem_", "__create_fn__."},
                     .wrapper_names = {"_PyObject_Malloc", "_PyObject_Calloc", "_PyObject_Realloc",
                                       "PyObject_Malloc", "PyObject_Calloc", "PyObject_Realloc"},
                     .internal_files = {"<frozen importlib."},
                     .package_sources = {"/site-packages/", "/dist-packages/", "<__array_function__ "},
                     .standard_sources = {"/lib/python3.", "/lib64/python3.", "<frozen "},
                     .collected_heaps = {"python"},
                     .collector_functions = {"_PyObject_Arena"}}};
}

}  // namespace allocprof::runtimes
