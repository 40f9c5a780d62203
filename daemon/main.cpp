#include <CLI/CLI.hpp>
#include <bit>
#include <cstdio>

#include "base/files.h"
#include "base/text.h"
#include "base/units.h"
#include "daemon/daemon.h"
#include "daemon/doctor.h"
#include "daemon/stacks/stacks.h"
#include "proto/flags.h"

namespace allocprof {
namespace {

constexpr const char* kExamples = R"(Examples:
  sudo allocprofd --pid 1234                      profile a process and its descendants; then `allocprof top`
  sudo allocprofd --pid 1234 --fast               the same, cheaply enough to leave on
  sudo allocprofd --pid 1234 --duration 1m -o heap.pb.gz
  sudo allocprofd --unit nginx --name 'redis*'    present and future processes
  sudo allocprofd --all                           the whole machine, within an overhead budget)";

size_t ring_size_argument(const std::string& text) {
  constexpr uint64_t kSmallest = uint64_t{4} << 10, kLargest = uint64_t{1} << 30;
  const auto size = parse_size(text);
  if (!size) throw CLI::ValidationError("--ring-size", size.error().message);
  if (*size < kSmallest || *size > kLargest)
    throw CLI::ValidationError("--ring-size", "give a size from 4KiB to 1GiB");
  return std::bit_ceil(*size);
}

void add_daemon_flags(CLI::App& app, DaemonOptions& options) {
  app.add_option("--socket", options.socket,
                 "Where to listen; else $ALLOCPROF_SOCKET, else /run/allocprof/allocprofd.sock")
      ->type_name("PATH");
  app.add_option(
         "-o,--output", options.output,
         "Write a profile and exit when the last target ends, --duration passes, or on SIGINT or SIGTERM")
      ->type_name("FILE");
  app.add_option("--log-level", options.log_level, "debug, info, warn or error")
      ->transform(
          CLI::IsMember({"trace", "debug", "info", "warn", "warning", "error", "off"}, CLI::ignore_case)
              .description(""))
      ->type_name("LEVEL");

  RecorderOptions& recorder = options.recorder;
  app.add_option("--mechanism", recorder.mechanism,
                 "How probes are attached: auto, sessions, inherit or perf")
      ->transform(CLI::IsMember({"auto", "sessions", "inherit", "perf"}, CLI::ignore_case).description(""))
      ->type_name("NAME")
      ->group("Advanced");
  app.add_option_function<std::string>(
         "--ring-size", [&](const std::string& text) { recorder.ring_bytes = ring_size_argument(text); },
         "The buffer between kernel and daemon (16MiB; 128MiB with --exact)")
      ->type_name("SIZE")
      ->group("Advanced");
  app.add_option("--max-live-blocks", recorder.max_live_blocks,
                 "Past this many, live figures are estimated from a share of the small blocks")
      ->check(CLI::Range(size_t{16}, size_t{1} << 32).description(""))
      ->type_name("N")
      ->group("Advanced");
  app.add_option("--probe-only", recorder.only_files, "Probe no other allocator files (repeatable)")
      ->check(CLI::ExistingFile.description(""))
      ->type_name("FILE")
      ->allow_extra_args(false)
      ->group("Advanced");
  app.add_flag("--private", options.is_private)->group("");
}

int run(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == "--symbol-worker") return stacks::run_symbol_worker();

  CLI::App app("Profiles the allocations of running processes, and answers `allocprof`.", "allocprofd");
  app.footer(kExamples);
  app.set_version_flag("--version", "allocprofd " ALLOCPROF_VERSION);
  DaemonOptions options;
  proto::add_target_flags(app, *options.attach.mutable_targets());
  proto::add_capture_flags(app, *options.attach.mutable_capture());
  add_daemon_flags(app, options);
  const CLI::Option* doctor = app.add_flag("--doctor")->group("");
  if (const auto status = proto::parse_command_line(app, argc, argv)) return *status;

  constexpr size_t kExactRingBytes = size_t{128} << 20;
  if (options.attach.capture().exact() && app.count("--ring-size") == 0)
    options.recorder.ring_bytes = kExactRingBytes;
  const auto& pids = options.attach.targets().pids();
  const Result<> done =
      doctor->count() > 0 ? write_all(STDOUT_FILENO, diagnose(pids.empty() ? 0 : pids[0]).SerializeAsString())
                          : run_daemon(options);
  if (done) return 0;
  (void)write_all(STDERR_FILENO, "allocprofd: " + printable(done.error().message) + "\n");
  return proto::kExitFailed;
}

}  // namespace
}  // namespace allocprof

int main(int argc, char** argv) {
  try {
    return allocprof::run(argc, argv);
  } catch (const std::exception& error) {
    (void)fprintf(stderr, "allocprofd: %s\n", error.what());
    return allocprof::proto::kExitFailed;
  }
}
