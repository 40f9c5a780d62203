// Heaps that no runtime covers. Naming them keeps a profile without them from passing for complete.
#include <fmt/core.h>

#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {

namespace {

constexpr const char* kGoGap = "The Go heap is not covered.";
constexpr const char* kJavaGap = "The Java heap is not covered.";

void recognise_uncovered(const binary::ElfFile& file, Findings& findings) {
  if (file.has_section(".go.buildinfo")) findings.gaps.emplace_back(kGoGap);
  const std::string soname = file.soname();
  if (soname == "libjvm.so") findings.gaps.emplace_back(kJavaGap);

  // Older dynamic loaders export a malloc that serves only until libc's is ready.
  if (!findings.allocators.empty() || !findings.gaps.empty() || soname.starts_with("ld-linux")) return;
  if (file.find_symbols({"malloc", "free"}).size() == 2) {
    findings.gaps.push_back(fmt::format("{} has a malloc of its own, which is not covered.", file.path()));
  }
}

}  // namespace

Runtime uncovered_runtime() {
  return {.recognise = recognise_uncovered,
          .traits = {.wrapper_prefixes = {"runtime."},
                     .uncovered_heaps = {kGoGap, kJavaGap},
                     .collector_functions = {"runtime."},
                     .collector_libraries = {"libjvm.so"}}};
}

}  // namespace allocprof::runtimes
