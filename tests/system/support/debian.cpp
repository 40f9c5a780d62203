#include "tests/system/support/debian.h"

#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "tests/system/support/child.h"

namespace allocprof::test {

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
  // Up to Debian 12, libc6 has its files outside /usr.
  const std::string newer = root + "/usr/lib/x86_64-linux-gnu", older = root + "/lib/x86_64-linux-gnu";
  const std::string linker = "/ld-linux-x86-64.so.2";
  const Args start{(std::filesystem::exists(newer + linker) ? newer : older) + linker, "--library-path",
                   newer + ":" + older};
  return start + (preload.empty() ? Args{} : Args{"--preload", preload}) + argv;
}

}  // namespace allocprof::test
