#include "daemon/runtimes/uncovered/uncovered.h"

#include <fmt/core.h>

namespace allocprof::runtimes {

void recognise_uncovered(const binary::ElfFile& file, Findings& findings) {
  if (file.has_section(".go.buildinfo")) findings.gaps.emplace_back("The Go heap is not covered.");
  const std::string soname = file.soname();
  if (soname == "libjvm.so") findings.gaps.emplace_back("The Java heap is not covered.");

  // Older dynamic loaders export a malloc that serves only until libc's is ready.
  if (!findings.allocators.empty() || !findings.gaps.empty() || soname.starts_with("ld-linux")) return;
  if (file.find_symbols({"malloc", "free"}).size() == 2) {
    findings.gaps.push_back(fmt::format("{} has a malloc of its own, which is not covered.", file.path()));
  }
}

}  // namespace allocprof::runtimes
