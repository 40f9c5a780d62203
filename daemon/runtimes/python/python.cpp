// CPython: recognises the interpreter, checks it against the layout of its version, and finds where to probe
// it.
#include <fmt/core.h>

#include <algorithm>

#include "bpf/collector/script_probes.h"
#include "bpf/python.skel.h"
#include "daemon/runtimes/python/decoder.h"
#include "daemon/runtimes/runtime.h"
#include "daemon/runtimes/script/machine_code.h"

namespace allocprof::runtimes {
namespace python {
namespace {

using script::MachineCode;
using script::Step;
using Points = std::vector<CollectorPoint>;

std::vector<std::string_view> needed_symbols() {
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

// The kernel programs rely on these offsets. Returns a function that shows others.
std::optional<std::string_view> check_layout(const MachineCode& code) {
  const uint64_t runtime = code.symbol("_PyRuntime").address;
  for (const auto& [function, offset] :
       {std::pair<std::string_view, uint64_t>{"_PyThreadState_UncheckedGet", 576},
        {"PyInterpreterState_Main", 48}}) {
    if (!code.uses(function, {runtime + offset}) && !code.uses(function, {offset})) return function;
  }
  if (!code.uses("PyFrame_GetLasti", {32, 56, 184})) return "PyFrame_GetLasti";
  if (!code.uses("PyCode_Addr2Line", {72, 136})) return "PyCode_Addr2Line";
  return std::nullopt;
}

// Every inlined copy of the allocator calls one function for a new pool, which knows the size of a pool.
Points find_new_pool(const MachineCode& code) {
  const auto sizes_pool = [](const Step& step) {
    return step.name == "mov" && step.second.is_immediate(AP_PYTHON_POOL_BYTES);
  };
  for (const Step& call : code.steps("PyObject_Malloc")) {
    if (call.name != "call" || call.target() == 0) continue;
    const binary::AddressRange function = code.function_at(call.target());
    if (function.start != call.target() || std::ranges::none_of(code.steps(function), sizes_pool)) continue;
    return exit_points(code.file(), {.address = function.start, .size = function.end - function.start},
                       AP_PYTHON_NEW_POOL)
        .value_or(Points{});
  }
  return {};
}

// The allocator of arenas is a context and two functions, of which the second frees.
Points find_free_arena(const MachineCode& code) {
  uint64_t last_field = 0;
  for (const Step& step : code.steps("PyObject_GetArenaAllocator")) {
    if (step.second.is_relative) last_field = std::max(last_field, step.second.value);
  }
  const uint64_t function = code.word_at(last_field);
  if (function == 0 || code.function_at(function).start != function) return {};
  return {{function, AP_PYTHON_FREE_ARENA}};
}

void add_code_destructor(const MachineCode& code, Collector& collector) {
  constexpr uint64_t kDestructorField = 48;
  const uint64_t address = code.word_at(code.symbol("PyCode_Type").address + kDestructorField);
  const binary::AddressRange function = code.function_at(address);
  if (address == 0 || function.start != address) return;
  const auto point =
      entry_point(code.file(), {.address = address, .size = function.end - address}, AP_PYTHON_FREE_CODE, 1);
  if (!point) return;
  collector.points.push_back(*point);
  collector.parameters[AP_PYTHON_CODE_DESTRUCTOR] = address;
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

Result<Collector> examine(const MachineCode& code, std::vector<std::string>& gaps) {
  if (const auto missing = code.first_missing_symbol()) return fail(fmt::format("it lacks {}", *missing));
  if (const auto function = check_layout(code))
    return fail(fmt::format("{} shows another layout", *function));
  Collector collector{.name = "python",
                      .object = embedded_object(python_bpf__elf_bytes),
                      .points = find_pause_bounds(code),
                      .make_decoder = make_decoder,
                      .interpreter = AP_PYTHON};
  collector.parameters[AP_PYTHON_RUNTIME] = code.symbol("_PyRuntime").address;
  collector.parameters[AP_PYTHON_CODE_TYPE] = code.symbol("PyCode_Type").address;
  const std::string& path = code.file().path();
  if (collector.points.empty())
    gaps.push_back(fmt::format("The pauses of the Python in {} are not seen.", path));
  add_code_destructor(code, collector);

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
  const script::MachineCode code(file, python::needed_symbols());
  // The symbol came with 3.11.
  const binary::Symbol symbol = code.symbol("Py_Version");
  const uint64_t number = symbol.name.empty() ? 0 : code.word_at(symbol.address);
  const std::string version =
      number == 0 ? "older than 3.11"
                  : fmt::format("{}.{}.{}", number >> 24 & 255, number >> 16 & 255, number >> 8 & 255);
  auto collector =
      version.starts_with("3.11.") ? python::examine(code, findings.gaps) : fail("only 3.11 is supported");
  if (collector) return findings.collectors.push_back(std::move(*collector));
  findings.gaps.push_back(
      fmt::format("Python {} in {} is profiled with native frames alone, and without its small objects: {}.",
                  version, file.path(), collector.error().message));
}

}  // namespace

Runtime python_runtime() {
  return {.recognise = recognise_python,
          .traits = {.wrapper_prefixes = {"PyMem_", "_PyMem_"},
                     .wrapper_names = {"_PyObject_Malloc", "_PyObject_Calloc", "_PyObject_Realloc",
                                       "PyObject_Malloc", "PyObject_Calloc", "PyObject_Realloc"},
                     .internal_files = {"<frozen importlib."},
                     .collected_heaps = {"python"},
                     .collector_functions = {"_PyObject_Arena"}}};
}

}  // namespace allocprof::runtimes
