#include "daemon/app/flags.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <bit>

#include "base/units.h"
#include "cli/flags/flags.h"
#include "cli/flags/parse.h"
#include "daemon/runtimes/custom/spec.h"

namespace allocprof {
namespace {

constexpr const char* kExamples = R"(Examples:
  sudo allocprofd --pid 1234                      profile a process and its descendants; then `allocprof top`
  sudo allocprofd --pid 1234 --no-fast            the same, but never place the gate in it
  sudo allocprofd --pid 1234 --duration 1m -o heap.pb.gz
  sudo allocprofd --unit nginx --name 'redis*'    present and future processes
  sudo allocprofd --all                           the whole machine, within an overhead budget)";

size_t ring_size_argument(const std::string& text) {
  // A BPF ring is a power of two, of at least one page. It is kernel memory that cannot be swapped out, so a
  // size above 1 GiB is taken for a slip.
  constexpr uint64_t kSmallest = uint64_t{4} << 10, kLargest = uint64_t{1} << 30;
  const auto size = parse_size(text);
  if (!size) throw CLI::ValidationError("--ring-size", size.error().message);
  if (*size < kSmallest || *size > kLargest)
    throw CLI::ValidationError("--ring-size", "give a size from 4KiB to 1GiB");
  return std::bit_ceil(*size);
}

void check_probe_specs(const wire::CaptureSettings& capture) {
  for (const std::string& text : capture.probes()) {
    if (const auto spec = runtimes::parse_pool_spec(text); !spec)
      throw CLI::ValidationError(spec.error().message);
  }
}

void add_history_flags(CLI::App& app, serve::HistoryOptions& history) {
  const auto add_time = [&app](const std::string& flag, double& seconds, const char* help) {
    const auto set = [flag, &seconds](const std::string& text) {
      const auto time = parse_seconds(text);
      if (!time) throw CLI::ValidationError(flag, time.error().message);
      if (*time < 0.1 || *time > 1e9) throw CLI::ValidationError(flag, "give a time from 100ms to 10000d");
      seconds = *time;
    };
    app.add_option_function<std::string>(flag, set, help)->type_name("TIME")->group("History");
  };
  app.add_option("--state-dir", history.folder, "Keep snapshots and the profiles of OOM kills here, for --at")
      ->type_name("DIR")
      ->group("History");
  add_time("--snapshot-interval", history.interval_seconds, "The time between snapshots (1m)");
  add_time("--history-time", history.retention.max_seconds, "Delete what is older (7d)");
  const auto set_size = [&history](const std::string& text) {
    const auto size = parse_size(text);
    if (!size) throw CLI::ValidationError("--history-size", size.error().message);
    history.retention.max_bytes = *size;
  };
  app.add_option_function<std::string>("--history-size", set_size, "Delete the oldest past this size (1GiB)")
      ->type_name("SIZE")
      ->group("History");
}

void add_daemon_flags(CLI::App& app, DaemonOptions& options) {
  app.add_option("--socket", options.socket,
                 "Where to listen; else $ALLOCPROF_SOCKET, else /run/allocprof/allocprofd.sock")
      ->type_name("PATH");
  app.add_option(
         "-o,--output", options.output,
         "Write a profile and exit when the last target ends, --duration passes, or on SIGINT or SIGTERM")
      ->type_name("FILE");
  app.add_option("--config", options.config, "A TOML file with the same settings, read again on SIGHUP")
      ->type_name("FILE");
  app.add_flag("--check", options.only_check, "Check the --config file, print it as flags, and exit");
  app.add_option("--log-level", options.log_level, "How much to log: debug, info, warn or error")
      ->transform(
          CLI::IsMember({"trace", "debug", "info", "warn", "warning", "error", "off"}, CLI::ignore_case)
              .description(""))
      ->option_text("LEVEL")
      ->type_name("debug|info|warn|error");

  RecorderOptions& recorder = options.recorder;
  app.add_option("--mechanism", recorder.mechanism,
                 "How probes are attached: auto, sessions, inherit or perf")
      ->transform(CLI::IsMember({"auto", "sessions", "inherit", "perf"}, CLI::ignore_case).description(""))
      ->option_text("NAME")
      ->type_name("auto|sessions|inherit|perf")
      ->group("Advanced");
  app.add_option_function<std::string>(
         "--ring-size", [&](const std::string& text) { recorder.ring_bytes = ring_size_argument(text); },
         "The buffer between kernel and daemon (16MiB; 64MiB with --fast, 128MiB with --exact)")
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
  app.add_option("--record", recorder.profiles, "The profiles to keep: heap (always), mapped, resident")
      ->delimiter(',')
      ->transform(CLI::IsMember({"heap", "mapped", "resident"}, CLI::ignore_case).description(""))
      ->option_text("PROFILE[,PROFILE]")
      ->type_name("heap|mapped|resident")
      ->allow_extra_args(false)
      ->group("Advanced");
  // These two are hidden, since only allocprof gives them.
  app.add_flag("--private", options.is_private)->group("");
  app.add_flag("--doctor", options.only_diagnose)->group("");
}

void add_http_flags(CLI::App& app, serve::HttpOptions& http) {
  const auto set_address = [&http](const std::string& text) {
    const auto address = serve::parse_listen_address(text);
    if (!address) throw CLI::ValidationError("--listen", address.error().message);
    http.address = *address;
  };
  app.add_option_function<std::string>(
         "--listen", set_address, "Serve a live page, pprof and metrics; on loopback if HOST is left out")
      ->type_name("HOST:PORT")
      ->group("HTTP");
  app.add_option("--token-file", http.token_file, "Holds the token that clients must send; mode 600")
      ->type_name("FILE")
      ->group("HTTP");
  app.add_option("--allow-host", http.allowed_hosts,
                 "A name that clients may use for this machine (repeatable)")
      ->type_name("NAME")
      ->allow_extra_args(false)
      ->group("HTTP");
}

void describe_program(CLI::App& app, DaemonOptions& options) {
  app.name("allocprofd")
      ->description("Profiles the allocations of running processes, and answers `allocprof`.");
  flags::lay_out_help(app);
  app.footer(kExamples);
  app.set_version_flag("-V,--version", "allocprofd " ALLOCPROF_VERSION, "Print the version and exit");
  flags::add_target_flags(app, *options.attach.mutable_targets());
  flags::add_capture_flags(app, *options.attach.mutable_capture());
  add_http_flags(app, options.http);
  add_daemon_flags(app, options);
  add_history_flags(app, options.history);
  app.final_callback([&] {
    check_probe_specs(options.attach.capture());
    options.history.can_be_asked = !options.is_private;
    // --all and --fast are left on in production, where the mapped and resident profiles would cost more than
    // the heap's.
    const bool is_left_on = options.attach.targets().all() || options.attach.capture().fast();
    if (is_left_on && options.recorder.profiles.empty()) options.recorder.profiles = {"heap"};
    constexpr size_t kFastRingBytes = size_t{64} << 20, kExactRingBytes = size_t{128} << 20;
    // The gate's first few thousand samples can all come within milliseconds, and `run` uses the gate.
    if ((options.attach.capture().fast() || options.is_private) && app.count("--ring-size") == 0)
      options.recorder.ring_bytes = kFastRingBytes;
    if (options.attach.capture().exact() && app.count("--ring-size") == 0)
      options.recorder.ring_bytes = kExactRingBytes;
  });
}

}  // namespace

std::optional<int> check_command_line(int argc, char** argv) {
  DaemonOptions options;
  CLI::App app;
  describe_program(app, options);
  return flags::parse_command_line(app, argc, argv);
}

Result<DaemonOptions> parse_flags(const std::vector<std::string>& flags) {
  DaemonOptions options;
  CLI::App app;
  describe_program(app, options);
  try {
    app.parse(std::vector(flags.rbegin(), flags.rend()));
  } catch (const CLI::ParseError& error) {
    return fail(error.what());
  }
  return options;
}

std::map<std::string, FlagKind> flag_kinds() {
  DaemonOptions options;
  CLI::App app;
  describe_program(app, options);
  std::map<std::string, FlagKind> kinds;
  for (const CLI::Option* option : app.get_options()) {
    const std::string& name = option->get_single_name();
    const std::string& group = option->get_group();
    if (group.empty() || name == "help" || name == "version" || name == "config" || name == "check") continue;
    kinds[name] = {.is_target = group == "Targets",
                   .is_capture = group == "Capture",
                   .takes_value = option->get_items_expected_max() > 0};
  }
  return kinds;
}

}  // namespace allocprof
