// OCaml 4.13: ocamlrun, bytecode linked with -custom, and native programs.
#include <fmt/core.h>

#include <algorithm>

#include "bpf/ocaml.skel.h"
#include "daemon/runtimes/ocaml/bytecode_decoder.h"
#include "daemon/runtimes/ocaml/native_decoder.h"
#include "daemon/runtimes/ocaml/watchpoint_sampler.h"
#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {
namespace ocaml {
namespace {

struct Hook {
  std::string_view function;
  ap_ocaml_role role;
  unsigned arguments;
  bool wants_return = false;
};

// The runtime calls Memprof's bookkeeping even while Memprof is off.
constexpr Hook kHooks[] = {
    {"caml_memprof_minor_update", AP_OCAML_PROMOTED, 0},
    {"caml_memprof_renew_minor_sample", AP_OCAML_MINOR_HEAP_EMPTY, 0},
    {"caml_memprof_update_clean_phase", AP_OCAML_MARKED, 0},
    {"caml_fl_reset_and_switch_policy", AP_OCAML_COMPACTING, 0},
    {"caml_memprof_track_alloc_shr", AP_OCAML_LARGE, 1},
    {"caml_memprof_track_interned", AP_OCAML_UNMARSHALLED, 2},
    {"caml_empty_minor_heap", AP_OCAML_MINOR_PAUSE, 0, true},
    {"caml_major_collection_slice", AP_OCAML_MAJOR_PAUSE, 0, true},
    {"caml_finish_major_cycle", AP_OCAML_MAJOR_PAUSE, 0, true},
    {"caml_compact_heap", AP_OCAML_MAJOR_PAUSE, 0, true},
    {"caml_ba_alloc", AP_OCAML_BIGARRAY, 0},
    {"caml_ba_deserialize", AP_OCAML_BIGARRAY, 0},
};

// Notes the first symbol that was needed and is not there.
class RuntimeSymbols {
 public:
  explicit RuntimeSymbols(const binary::ElfFile& file) : symbols_(file.find_symbols_by_prefix("caml_")) {
    std::ranges::move(file.find_symbols({"Caml_state"}), std::back_inserter(symbols_));
  }

  bool has(std::string_view name) const {
    return std::ranges::count(symbols_, name, &binary::Symbol::name) != 0;
  }
  binary::Symbol need(std::string_view name) {
    const auto found = std::ranges::find(symbols_, name, &binary::Symbol::name);
    if (found != symbols_.end()) return *found;
    if (missing_.empty()) missing_ = name;
    return {};
  }
  binary::AddressRange range(std::string_view name) { return need(name).range(); }
  Result<> check() const {
    if (missing_.empty()) return {};
    return fail(fmt::format("it has no symbol {}", missing_));
  }

 private:
  std::vector<binary::Symbol> symbols_;
  std::string missing_;
};

// Only the bytecode runtime is sure to hold its version as text, so releases are told by what they added.
std::optional<std::string_view> other_release(const RuntimeSymbols& symbols) {
  if (symbols.has("caml_domain_spawn")) return "5";
  if (symbols.has("caml_ml_set_buffered")) return "4.14";
  if (!symbols.has("caml_memprof_minor_update")) return "4.09 or older";
  return std::nullopt;
}

std::vector<binary::AddressRange> bigarray_makers(RuntimeSymbols& symbols) {
  return {symbols.range("caml_ba_alloc"), symbols.range("caml_ba_deserialize")};
}

Result<> add_bytecode(const RuntimeChecks& checks, RuntimeSymbols& symbols, Collector& collector) {
  auto& parameters = collector.parameters;
  const InterpreterRegisters registers = checks.registers.value_or(InterpreterRegisters{});
  parameters[AP_OCAML_CODE_BEGIN] = symbols.range("caml_interprete").start;
  parameters[AP_OCAML_CODE_END] = symbols.range("caml_interprete").end;
  parameters[AP_OCAML_START_CODE] = symbols.need("caml_start_code").address;
  parameters[AP_OCAML_CODE_SIZE] = symbols.need("caml_code_size").address;
  parameters[AP_OCAML_EXE_NAME] = symbols.need("caml_exe_name").address;
  parameters[AP_OCAML_PC_REGISTER] = registers.pc;
  parameters[AP_OCAML_SP_REGISTER] = registers.sp;
  collector.make_decoder = [makers = bigarray_makers(symbols)](const DecoderContext& context) {
    return std::make_unique<BytecodeDecoder>(context, makers);
  };
  return symbols.check();
}

Result<> add_native(const binary::ElfFile& file, Code code, RuntimeSymbols& symbols, Collector& collector) {
  auto& parameters = collector.parameters;
  const binary::AddressRange stubs = {symbols.need("caml_alloc1").address, symbols.range("caml_allocN").end};
  const binary::AddressRange call_gc = symbols.range("caml_call_gc");
  const uint64_t tables = symbols.need("caml_frametable").address;
  parameters[AP_OCAML_DESCRIPTORS] = symbols.need("caml_frame_descriptors").address;
  parameters[AP_OCAML_DESCRIPTORS_MASK] = symbols.need("caml_frame_descriptors_mask").address;
  parameters[AP_OCAML_FIRST_STUB] = stubs.start;
  parameters[AP_OCAML_LAST_STUB] = stubs.end - 1;
  auto table = symbols.check().and_then([&] { return DescriptorTable::read(file, tables); });
  if (!table) return fail(table.error());
  const auto points = find_native_checks(code, *table, call_gc, stubs);
  if (!points) return fail(points.error());
  collector.points.insert(collector.points.end(), points->begin(), points->end());

  // The linker puts all OCaml modules together, and C code after them.
  parameters[AP_OCAML_CODE_BEGIN] = UINT64_MAX;
  for (const auto& [address, descriptor] : table->descriptors()) {
    if (descriptor.frame_bytes == Descriptor::kCallback) continue;
    parameters[AP_OCAML_CODE_BEGIN] = std::min(parameters[AP_OCAML_CODE_BEGIN], address);
    parameters[AP_OCAML_CODE_END] = std::max(parameters[AP_OCAML_CODE_END], address + 1);
  }
  for (const binary::Symbol& bound :
       file.find_symbols({"caml_startup__code_begin", "camlStd_exit__code_end"})) {
    parameters[AP_OCAML_CODE_BEGIN] = std::min(parameters[AP_OCAML_CODE_BEGIN], bound.address);
    parameters[AP_OCAML_CODE_END] = std::max(parameters[AP_OCAML_CODE_END], bound.address);
  }
  collector.make_decoder = [makers = bigarray_makers(symbols),
                            program = std::make_shared<NativeProgram>(std::move(code), std::move(*table))](
                               const DecoderContext& context) {
    return std::make_unique<NativeDecoder>(context, makers, program);
  };
  return {};
}

// Placing and removing the probes of a large native program takes seconds, so by default it is only watched.
std::vector<CollectorPoint> light_points(std::vector<CollectorPoint> points) {
  constexpr size_t kMostPoints = 2000;
  if (points.size() <= kMostPoints) return {};
  std::erase_if(points, [](const CollectorPoint& point) { return point.role <= AP_OCAML_LAST_CHECK; });
  std::ranges::find(points, AP_OCAML_MINOR_HEAP_EMPTY, &CollectorPoint::role)->parameters[0] = 1;
  return points;
}

Result<Collector> make_collector(const binary::ElfFile& file, RuntimeSymbols& symbols) {
  const bool is_bytecode = symbols.has("caml_interprete");
  Collector collector{.name = "ocaml",
                      .object = embedded_object(ocaml_bpf__elf_bytes),
                      .make_sampler = make_watchpoint_sampler};
  collector.parameters[AP_OCAML_STATE] = symbols.need("Caml_state").address;
  collector.parameters[AP_OCAML_HEAP_START] = symbols.need("caml_heap_start").address;
  collector.backing_functions = {symbols.range("caml_alloc_for_heap"),
                                 symbols.range("caml_set_minor_heap_size")};
  const RuntimeFunctions functions{
      symbols.need("caml_alloc_small_dispatch").address, symbols.need("caml_alloc_shr").address,
      is_bytecode ? symbols.range("caml_interprete") : binary::AddressRange{},
      is_bytecode ? binary::AddressRange{} : symbols.range("caml_garbage_collection")};
  for (const Hook& hook : kHooks) {
    const binary::Symbol function = symbols.need(hook.function);
    const auto point = symbols.check().and_then(
        [&] { return entry_point(file, function, hook.role, hook.arguments, hook.wants_return); });
    if (!point) return fail(point.error());
    collector.points.push_back(*point);
  }

  const binary::AddressRange range = file.code_range();
  auto bytes = file.read(range.start, range.end - range.start);
  if (!bytes) return fail(bytes.error());
  Code code{range.start, std::move(*bytes)};
  const auto checks = find_runtime_checks(code, functions);
  if (!checks) return fail(checks.error());
  collector.points.insert(collector.points.end(), checks->points.begin(), checks->points.end());
  const auto added = is_bytecode ? add_bytecode(*checks, symbols, collector)
                                 : add_native(file, std::move(code), symbols, collector);
  if (!added) return fail(added.error());
  collector.light_points = light_points(collector.points);
  return collector;
}

}  // namespace
}  // namespace ocaml

namespace {

void recognise_ocaml(const binary::ElfFile& file, Findings& findings) {
  const auto marks = file.find_symbols({"caml_alloc_shr", "caml_plugin_header"});
  if (marks.empty()) return;
  if (marks.size() == 1 && marks[0].name == "caml_plugin_header") {
    findings.gaps.push_back(
        fmt::format("Small blocks made by the OCaml plugin {} are not counted.", file.path()));
    return;
  }
  ocaml::RuntimeSymbols symbols(file);
  if (const auto release = ocaml::other_release(symbols)) {
    findings.gaps.push_back(
        fmt::format("The heap of OCaml {} is not covered, only that of OCaml 4.13.", *release));
  } else if (auto collector = ocaml::make_collector(file, symbols)) {
    findings.collectors.push_back(std::move(*collector));
  } else {
    findings.gaps.push_back(
        fmt::format("The OCaml heap of {} is not covered: {}.", file.path(), collector.error().message));
  }
}

}  // namespace

Runtime ocaml_runtime() {
  return {
      .recognise = recognise_ocaml,
      .traits = {.wrapper_prefixes = {"caml_", "Stdlib.", "Camlinternal", "camlStdlib", "camlCamlinternal"},
                 .collected_heaps = {"ocaml"},
                 .collector_functions = {"caml_"}}};
}

}  // namespace allocprof::runtimes
