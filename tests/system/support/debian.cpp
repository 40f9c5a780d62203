#include "tests/system/support/debian.h"

#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "tests/system/support/child.h"

namespace allocprof::test {
namespace {

// Up to Debian 12, libc6 has its files outside /usr.
std::string library_path_in(const std::string& root) {
  return root + "/usr/lib/x86_64-linux-gnu:" + root + "/lib/x86_64-linux-gnu";
}

std::string linker_in(const std::string& root) {
  const std::string linker = "/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2";
  return std::filesystem::exists(root + "/usr" + linker) ? root + "/usr" + linker : root + linker;
}

}  // namespace

std::optional<std::string> debian_root(const std::string& suite, const Args& packages) {
  const char* chosen = std::getenv("ALLOCPROF_DEBIAN");
  const std::string folder = (chosen != nullptr ? chosen : build_path("debian")) + "/" + suite;
  std::string root = folder + "/root";
  for (const std::string& package : packages) root += "_" + package;
  if (std::filesystem::exists(root + "/.complete")) return root;

  // Tests run side by side, hence the lock.
  std::filesystem::create_directories(folder);
  const Outcome outcome =
      run(Args{"flock", folder + "/lock", source_path("tests/system/support/unpack-debian"), suite, root} +
          packages);
  if (outcome.status == 0) return root;
  std::cerr << outcome.err;
  return std::nullopt;
}

Args with_libraries_of(const std::string& root, const std::string& preload, const Args& argv) {
  const Args start{linker_in(root), "--library-path", library_path_in(root)};
  return start + (preload.empty() ? Args{} : Args{"--preload", preload}) + argv;
}

void compile_against(const std::string& root, const std::string& source, const std::string& output) {
  output_of({"gcc", "-O2", "-g", "-fno-builtin", "-fno-optimize-sibling-calls", "-D_GNU_SOURCE",
             source_path("tests/programs/" + source), "-o", output, "-Wl,--dynamic-linker=" + linker_in(root),
             "-Wl,--disable-new-dtags,-rpath," + library_path_in(root)});
}

}  // namespace allocprof::test
