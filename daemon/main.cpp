// allocprofd's entry point. Besides the daemon itself, the same program is the sandboxed worker that reads
// symbols, the checker of configuration files, and the part of `allocprof doctor` that tries the kernel.
#include <cstdio>
#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "cli/flags/parse.h"
#include "daemon/app/config.h"
#include "daemon/app/daemon.h"
#include "daemon/app/doctor.h"
#include "daemon/app/flags.h"
#include "daemon/app/preflight.h"
#include "daemon/stacks/stacks.h"

namespace allocprof {
namespace {

Result<> run_with_flags(const std::vector<std::string>& flags) {
  const auto options = parse_flags(flags);
  if (!options) return fail(options.error());
  if (options->only_check) {
    return load_settings(flags).and_then([](const Settings& settings) {
      return preflight(settings).and_then([&] { return write_all(STDOUT_FILENO, settings.as_flags); });
    });
  }
  if (options->only_diagnose) {
    const auto& pids = options->attach.targets().pids();
    return write_all(STDOUT_FILENO, diagnose(pids.empty() ? 0 : pids[0]).SerializeAsString());
  }
  Result<> served = run_daemon(flags);
  // The command that made the socket's folder removes it too, unless that command was killed.
  if (options->is_private) rmdir(std::filesystem::path(options->socket).parent_path().c_str());
  return served;
}

int run(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == "--symbol-worker") return stacks::run_symbol_worker();
  if (const auto status = check_command_line(argc, argv)) return *status;
  const Result<> done = run_with_flags({argv + 1, argv + argc});
  if (done) return 0;
  (void)write_all(STDERR_FILENO, "allocprofd: " + printable(done.error().message) + "\n");
  return flags::kExitFailed;
}

}  // namespace
}  // namespace allocprof

int main(int argc, char** argv) {
  try {
    return allocprof::run(argc, argv);
  } catch (const std::exception& error) {
    (void)fprintf(stderr, "allocprofd: %s\n", error.what());
    return allocprof::flags::kExitFailed;
  }
}
