// CPython: recognises the interpreter, and says what can be seen of it.
#include <fmt/format.h>

#include "bpf/python.skel.h"
#include "daemon/runtimes/python/decoder.h"
#include "daemon/runtimes/python/probe_points.h"
#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {
namespace {

// The frames need only the layout.
Collector python_collector(const binary::ElfFile& file, python::Build build, std::vector<std::string>& gaps) {
  const python::ProbePoints found = python::find_probe_points(file, build);
  build.layout.sees_freed_code = found.freed_code.empty() ? 0 : 1;
  Collector collector{.name = "python",
                      .object = embedded_object(python_bpf__elf_bytes),
                      .make_decoder =
                          [build, loop = found.loop](const DecoderContext& context) {
                            return python::make_decoder(context, build, loop);
                          },
                      .layout = layout_bytes(build.layout),
                      .description = fmt::format(
                          "{}, with its frames{}{},", build.name(), found.pools.empty() ? "" : ", pools",
                          found.collections.empty() ? " and types" : ", types and pauses"),
                      .pool_roles = 1 << AP_PYTHON_NEW_POOL | 1 << AP_PYTHON_FREE_ARENA};
  for (const auto* points : {&found.collections, &found.freed_code, &found.pools})
    collector.points.insert(collector.points.end(), points->begin(), points->end());
  if (found.collections.empty())
    gaps.push_back(fmt::format("The pauses of the Python in {} are not seen.", file.path()));
  if (found.pools.empty()) {
    collector.gap_without_gate =
        fmt::format("The {}objects of the Python in {} are seen only through the gate.",
                    build.is_free_threaded ? "" : "small ", file.path());
    gaps.push_back(collector.gap_without_gate);
  }
  return collector;
}

void recognise_python(const binary::ElfFile& file, Findings& findings) {
  if (!python::is_cpython(file)) return;
  const auto build = python::identify_build(file);
  if (build) return findings.collectors.push_back(python_collector(file, *build, findings.gaps));
  findings.gaps.push_back(
      fmt::format("{} in {} is profiled with native frames alone, and without its small objects: {}.",
                  python::version_name(file), file.path(), build.error().message));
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
                     .collector_functions = {"_PyObject_Arena", "_PyMem_Arena"}}};
}

}  // namespace allocprof::runtimes
