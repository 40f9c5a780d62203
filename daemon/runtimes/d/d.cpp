// D's garbage collector, as LDC and GDC build it: in a shared druntime, or linked into the program.
#include <fmt/core.h>

#include "bpf/d.skel.h"
#include "daemon/binary/debug_files.h"
#include "daemon/runtimes/d/decoder.h"
#include "daemon/runtimes/d/linked_file.h"
#include "daemon/runtimes/d/probe_points.h"
#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {
namespace {

// Every file of D code registers its modules with the runtime.
bool uses_shared_druntime(const binary::ElfFile& file) {
  return file.find_symbols({"gc_malloc"}).empty() && !file.find_relocations({"_d_dso_registry"}).empty();
}

void recognise_d(const binary::ElfFile& file, Findings& findings) {
  if (!d::holds_d_code(file)) return;
  auto symbols = file.find_symbols_by_prefix(d::kCollectorPrefix);
  std::shared_ptr<binary::ElfFile> debug_file;
  if (!d::has_collector(symbols)) {
    if (uses_shared_druntime(file)) return;
    debug_file = binary::find_debug_files(file, findings.root).separate;
    if (debug_file) symbols = debug_file->find_symbols_by_prefix(d::kCollectorPrefix);
  }
  const binary::ElfFile& named = debug_file ? *debug_file : file;
  if (!d::has_collector(symbols) && !named.has_section(".symtab") && file.soname().empty()) {
    findings.gaps.push_back(fmt::format(
        "The D heap is not covered: {} is stripped and has its runtime linked in; put its debug file beside "
        "it (objcopy --only-keep-debug, --add-gnu-debuglink) or under /usr/lib/debug/.build-id.",
        file.path()));
    return;
  }
  auto collector = d::describe_collector(file, symbols);
  if (!collector) {
    findings.gaps.push_back(fmt::format(
        "The D heap is not covered: the runtime in {} is not druntime 2.100 (LDC 1.30, GDC 12): {}.",
        file.path(), collector.error().message));
    return;
  }
  collector->object = embedded_object(d_bpf__elf_bytes);
  collector->make_decoder = d::decoder_factory(named.find_symbols(d::hinting_functions()));
  findings.collectors.push_back(std::move(*collector));
}

}  // namespace

Runtime d_runtime() {
  return {.recognise = recognise_d,
          .traits = {.wrapper_prefixes = {"_d_", "core.internal.", "core.memory.", "core.lifetime.",
                                          "core.thread.", "core.exception.", "core.gc.", "rt.", "_aa",
                                          "object.", "std.", "_DThn16_4core", "_DTi16_D4core"},
                     .wrapper_names = {"gc_qalloc", "gc_extend"},
                     .malloc_prefixes = {"gc_"},
                     .wrapper_sources = {"/include/d/"},
                     .libraries = {"libdruntime", "libphobos2", "libgphobos", "libgdruntime"},
                     .collected_heaps = {"d"},
                     .collector_functions = {"core.internal.gc."}}};
}

}  // namespace allocprof::runtimes
