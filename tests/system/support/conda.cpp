#include "tests/system/support/conda.h"

#include <cstdlib>
#include <filesystem>

#include "tests/system/support/child.h"

namespace allocprof::test {

std::optional<std::string> conda_prefix(const Args& packages) {
  const char* chosen = std::getenv("ALLOCPROF_CONDA");
  const std::string folder = chosen != nullptr ? chosen : build_path("conda");
  std::string prefix = folder + "/env";
  for (const std::string& package : packages) prefix += "_" + package;
  std::erase(prefix, '=');
  if (std::filesystem::exists(prefix + "/.complete")) return prefix;
  if (run({"sh", "-c", "command -v micromamba"}).status != 0) return std::nullopt;

  // Tests run side by side, hence the lock. A download can outlast a test's patience, so its progress is
  // shown as a line each second.
  constexpr const char* kCreate = R"sh(
    prefix=$1; shift
    flock "$prefix.lock" sh -c '[ -e "$0/.complete" ] || { rm -rf "$0" &&
      micromamba create -q -y --no-pyc -p "$0" --override-channels -c conda-forge "$@" >&2 &&
      touch "$0/.complete"; }' "$prefix" "$@" &
    while kill -0 $! 2>/dev/null; do echo waiting; sleep 1; done
    wait $!)sh";
  std::filesystem::create_directories(folder);
  output_of(Args{"bash", "-c", kCreate, "bash", prefix} + packages);
  return prefix;
}

std::optional<std::string> conda_python(const std::string& version) {
  Args packages{"python=" + version, "flask", "gunicorn"};
  if (version.ends_with('t')) {
    packages[0].pop_back();
    packages.back() = "python-freethreading";
  }
  const auto prefix = conda_prefix(packages);
  return prefix ? std::optional(*prefix + "/bin/python") : std::nullopt;
}

}  // namespace allocprof::test
